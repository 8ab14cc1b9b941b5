#!lua flags=allow-oom
-- Take, renew or give up a lease. The token stays until another holder replaces it, so a holder
-- that was only slow may carry on, and one that was replaced is fenced off.

local control, lease, token, seconds, taking = KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4] == '1'
local holder, expiry = unpack(redis.call('HMGET', control, lease, lease .. '_expiry'))
local now = microseconds()
if holder ~= token and not (taking and tonumber(expiry or 0) <= now) then return 0 end
redis.call('HSET', control, lease, token, lease .. '_expiry', digits(now + seconds * 1e6))
return 1
