#!lua
-- Save one chunk of a generation's array, unless the generation has been dropped meanwhile.

local generations, arrays = unpack(KEYS)
local generation, field, chunk = unpack(ARGV)
if redis.call('HEXISTS', generations, generation) == 1 then redis.call('HSET', arrays, field, chunk) end
