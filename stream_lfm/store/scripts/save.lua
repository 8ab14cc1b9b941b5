#!lua
-- Save solved rows and their counts, unless they were solved from newer data meanwhile.
-- A row is key, latest event time, then the stored part: version, count and factors.

local state, counts, factors, generations, active, forgotten, names = unpack(KEYS)
local side, generation, force, size, rows = argument(), argument(), argument() == '1', tonumber(argument()), argument()

local fields = {}
for at = 1, #rows / size do fields[at] = rows:sub((at - 1) * size + 1, (at - 1) * size + 8) end

-- A slow writer must bring back neither a dropped generation nor an erased user.
local keep_factors = redis.call('HEXISTS', generations, generation) == 1
local markers = side == 'user' and redis.call('EXISTS', forgotten) == 1 and read_all('HMGET', forgotten, fields) or {}

local old_counts = read_all('HMGET', counts, fields)
local old_factors = keep_factors and read_all('HMGET', factors, fields)
local new_counts, new_factors, times, inactive, gone = {}, {}, {}, {}, {}
local rating_change, row_change = 0, 0

for at, field in ipairs(fields) do
  local from = (at - 1) * size + 17
  local latest, version, count = struct.unpack('<i8i8i8', rows, from - 8)
  if not markers[at] or version == 0 or redis.call('HEXISTS', names, field) == 1 then
    local old_version, old_count = 0, 0
    if old_counts[at] then old_version, old_count = struct.unpack('<i8i8', old_counts[at]) end
    if force or version >= old_version then
      rating_change = rating_change + count - old_count
      row_change = row_change + math.min(count, 1) - math.min(old_count, 1)
      if version == 0 then
        gone[#gone + 1] = field
      else
        new_counts[#new_counts + 1] = field
        new_counts[#new_counts + 1] = rows:sub(from, from + 15)
      end
      if side == 'user' and count == 0 then
        inactive[#inactive + 1] = field
      elseif side == 'user' then
        times[#times + 1] = latest
        times[#times + 1] = field
      end
    end
    if keep_factors and version > 0 and (force or not old_factors[at] or version >= int64(old_factors[at])) then
      new_factors[#new_factors + 1] = field
      new_factors[#new_factors + 1] = rows:sub(from, at * size)
    end
  end
end

write_all('HSET', counts, new_counts)
write_all('HSET', factors, new_factors)
write_all('ZADD', active, times)
write_all('ZREM', active, inactive)
write_all('HDEL', counts, gone)
write_all('HDEL', factors, gone)
if row_change ~= 0 then redis.call('HINCRBY', state, side .. 's', digits(row_change)) end
if side == 'user' and rating_change ~= 0 then redis.call('HINCRBY', state, 'ratings', digits(rating_change)) end
