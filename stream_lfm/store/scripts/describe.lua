#!lua flags=allow-oom
-- Store the namespace's description unless it has one, and return the one it has.

if redis.call('EXISTS', KEYS[1]) == 0 then redis.call('HSET', KEYS[1], unpack(ARGV)) end
return redis.call('HGETALL', KEYS[1])
