#!lua flags=no-writes
-- The feed's head and its entries after the head ARGV[1]; nil if those are not all there.

local control, feed = unpack(KEYS)
local head = redis.call('HGET', control, 'head') or string.rep('\0', 16)
if head == ARGV[1] then return {head, {}} end
local missed = int64(head) - int64(ARGV[1])
if missed <= 0 or missed > redis.call('LLEN', feed) then return nil end
local entries = redis.call('LRANGE', feed, -missed, -1)
if entries[1]:sub(1, 16) ~= ARGV[1] then return nil end
return {head, entries}
