#!lua flags=allow-oom
-- Fix this instant as the shard's state for a backup, and return its positions; nil if another backup runs.

local backup, positions = unpack(KEYS)
local holder = redis.call('HGET', backup, 'token')
if holder and holder ~= ARGV[1] then return nil end
if not holder then
  redis.call('HSET', backup, 'token', ARGV[1], 'positions', cmsgpack.pack(redis.call('HGETALL', positions)))
  redis.call('EXPIRE', backup, ARGV[2])
end
return cmsgpack.unpack(redis.call('HGET', backup, 'positions'))
