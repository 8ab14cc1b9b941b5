#!lua flags=allow-oom
-- Add an entry, if there is one, to the change feed. Each entry starts with the head before it, so a
-- follower that has fallen off the end, or is ahead of a Redis that lost writes, finds a broken chain.
-- Then move each source's visible position over a solved range, if nothing unsolved lies before that.

local control, feed, visible = unpack(KEYS)
local nonce, entry, limit = argument(), argument(), tonumber(argument())
local sources, starts, ends = section(), section(), section()

local previous = redis.call('HGET', control, 'head') or string.rep('\0', 16)
local head = previous
if entry ~= '' then
  head = struct.pack('<i8', int64(previous) + 1) .. nonce
  push_capped(feed, previous .. entry, control, 'feed_bytes', limit)
  redis.call('HSET', control, 'head', head)
end

local blocked = {}
for at, source in ipairs(sources) do
  local position = tonumber(redis.call('HGET', visible, source))
  if tonumber(starts[at]) > (position or 0) then
    blocked[#blocked + 1] = at - 1
  elseif tonumber(ends[at]) > (position or -1) then
    redis.call('HSET', visible, source, ends[at])
  end
end
return {previous, head, blocked}
