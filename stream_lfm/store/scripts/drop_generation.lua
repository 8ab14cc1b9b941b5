#!lua flags=allow-oom
-- Drop a generation from a shard; once it is unlisted, nothing can write to it.

redis.call('HDEL', KEYS[1], ARGV[1])
redis.call('UNLINK', unpack(KEYS, 2))
