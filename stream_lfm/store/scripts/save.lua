#!lua
-- Save solved rows and their counts, unless they were solved from newer data meanwhile.
-- A row is key, latest event time, then the stored part: version, count and factors.

local state, counts, factors, generations, active, names = unpack(KEYS)
local side, generation, force, size, rows = argument(), argument(), argument() == '1', tonumber(argument()), argument()
local sub, numbers, is_user = string.sub, struct.unpack, side == 'user'

local fields = {}
for at = 1, #rows / size do fields[at] = sub(rows, (at - 1) * size + 1, (at - 1) * size + 8) end

-- A slow writer must bring back neither a dropped generation nor an erased user.
local keep_factors = redis.call('HEXISTS', generations, generation) == 1

local old_counts = read_all('HMGET', counts, fields)
local new_counts, new_factors, times, inactive, gone = {}, {}, {}, {}, {}
local counts_end, factors_end, times_end = 0, 0, 0
local rating_change, row_change = 0, 0

for at = 1, #fields do
  local field, from = fields[at], (at - 1) * size + 17
  local latest, version, count = numbers('<i8i8i8', rows, from - 8)
  if not is_user or old_counts[at] or version == 0 or redis.call('HEXISTS', names, field) == 1 then
    local old_version, old_count = 0, 0
    if old_counts[at] then old_version, old_count = numbers('<i8i8', old_counts[at]) end
    local is_counted = version == old_version and count == old_count and version > 0
    if force or version >= old_version and not is_counted then
      rating_change = rating_change + count - old_count
      row_change = row_change + (count > 0 and 1 or 0) - (old_count > 0 and 1 or 0)
      if version == 0 then
        gone[#gone + 1] = field
      else
        counts_end = counts_end + 2
        new_counts[counts_end - 1], new_counts[counts_end] = field, sub(rows, from, from + 15)
      end
      if is_user and count == 0 then
        inactive[#inactive + 1] = field
      elseif is_user then
        times_end = times_end + 2
        times[times_end - 1], times[times_end] = latest, field
      end
    end
    -- Counts are saved with every generation's rows, so a row that is not behind them is not behind its old one.
    local old_row = keep_factors and not force and version < old_version and redis.call('HGET', factors, field)
    if keep_factors and version > 0 and (not old_row or version >= int64(old_row)) then
      factors_end = factors_end + 2
      new_factors[factors_end - 1], new_factors[factors_end] = field, sub(rows, from, at * size)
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
if is_user and rating_change ~= 0 then redis.call('HINCRBY', state, 'ratings', digits(rating_change)) end
