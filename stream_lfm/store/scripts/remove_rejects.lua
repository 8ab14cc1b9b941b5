#!lua flags=allow-oom
-- Remove entries from a shard's rejects.

local state, rejects = unpack(KEYS)
for _, entry in ipairs(ARGV) do
  if redis.call('LREM', rejects, 1, entry) == 1 then
    redis.call('HINCRBY', state, 'reject_bytes', -#entry)
    redis.call('HINCRBY', state, 'rejected', -1)
  end
end
