#!lua
-- Move a source's position, but only in the direction given: 'up' or 'down'.

local source, wanted, direction = unpack(ARGV)
local distance = tonumber(wanted) - tonumber(redis.call('HGET', KEYS[1], source) or 0)
if direction == 'up' and distance >= 0 or direction == 'down' and distance < 0 then
  redis.call('HSET', KEYS[1], source, wanted)
end
