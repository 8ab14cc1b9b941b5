#!lua flags=allow-oom
-- Add an entry to the change feed. Each entry starts with the head before it, so a follower that
-- has fallen off the end, or is ahead of a Redis that lost writes, finds a broken chain.

local control, feed, visible = unpack(KEYS)
local nonce, entry, limit = argument(), argument(), tonumber(argument())
local sources, ends = section(), section()

local previous = redis.call('HGET', control, 'head') or string.rep('\0', 16)
local head = struct.pack('<i8', int64(previous) + 1) .. nonce
push_capped(feed, previous .. entry, control, 'feed_bytes', limit)
redis.call('HSET', control, 'head', head)
for at, position in ipairs(read_all('HMGET', visible, sources)) do
  if tonumber(ends[at]) > tonumber(position or -1) then redis.call('HSET', visible, sources[at], ends[at]) end
end
return {previous, head}
