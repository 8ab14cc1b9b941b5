#!lua flags=allow-oom
-- Remove the impressions of one user (KEYS[2]) up to a time, and the user from KEYS[1] if none is left.

local user, covered = argument(), argument()
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', covered)
if redis.call('EXISTS', KEYS[2]) == 0 then redis.call('ZREM', KEYS[1], user) end
