#!lua flags=allow-oom
-- Begin, renew or end a backup of a shard, whose state as of the beginning is then kept in a hash.
-- Returns the positions as of that instant; nil if the hash is another backup's, or has been lost.
-- The hash has no TTL, which would let a full Redis evict it. Scripts remove it once it is past `ends`.
--include snapshot_copies

local backup, positions = unpack(KEYS)
local step, token, seconds = unpack(ARGV)
if not backup_runs(backup) and step == 'begin' then
  redis.call('UNLINK', backup)
  redis.call('HSET', backup, 'token', token, 'positions', cmsgpack.pack(redis.call('HGETALL', positions)))
end
if redis.call('HGET', backup, 'token') ~= token then return nil end
if step == 'end' then return redis.call('UNLINK', backup) end
redis.call('HSET', backup, 'ends', digits(microseconds() + seconds * 1e6))
return cmsgpack.unpack(redis.call('HGET', backup, 'positions'))
