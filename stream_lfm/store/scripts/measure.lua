#!lua flags=no-writes
-- The version and record count of each segment.

local record = tonumber(argument())
local measures = {}
for at = 1, #KEYS / 2 do
  local base, tail = redis.call('STRLEN', KEYS[2 * at - 1]), redis.call('STRLEN', KEYS[2 * at])
  local appended = math.floor(tail / record)
  local version = base >= record and int64(redis.call('GETRANGE', KEYS[2 * at - 1], 8, 15)) or 0
  measures[at] = struct.pack('<i8i8', version + appended, (math.max(base - record, 0) + tail) / record)
end
return table.concat(measures)
