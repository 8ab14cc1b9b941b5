#!lua flags=no-writes
-- One step of a scan of counts or factors, giving only each row's key, version and count.

local reply = redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', ARGV[2])
local flat, stamps = reply[2], {}
for at = 1, #flat / 2 do stamps[at] = flat[2 * at - 1] .. (flat[2 * at] .. string.rep('\0', 16)):sub(1, 16) end
return {reply[1], table.concat(stamps)}
