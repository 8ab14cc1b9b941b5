#!lua flags=allow-oom
-- Remove entries from a shard's rejects, in one pass: an LREM for each would be quadratic.

local state, rejects = unpack(KEYS)
local unwanted, kept, bytes = {}, {}, 0
for _, entry in ipairs(ARGV) do unwanted[entry] = true end
local entries = redis.call('LRANGE', rejects, 0, -1)
for _, entry in ipairs(entries) do
  if not unwanted[entry] then
    kept[#kept + 1] = entry
    bytes = bytes + #entry
  end
end

redis.call('DEL', rejects)
write_all('RPUSH', rejects, kept)
redis.call('HSET', state, 'reject_bytes', bytes)
redis.call('HINCRBY', state, 'rejected', #kept - #entries)
