#!lua flags=allow-oom
-- Mark a writer, by the server's clock.

redis.call('HSET', KEYS[1], ARGV[1], digits(microseconds()))
