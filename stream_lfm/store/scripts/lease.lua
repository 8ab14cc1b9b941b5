#!lua flags=allow-oom
-- Take, renew or give up the retrain lease. The token stays until another holder replaces it, so a
-- holder that was only slow may carry on, and one that was replaced is fenced off.

local control, token, seconds, taking = KEYS[1], ARGV[1], tonumber(ARGV[2]), ARGV[3] == '1'
local holder, expiry = unpack(redis.call('HMGET', control, 'lease', 'lease_expiry'))
local now = microseconds()
if holder ~= token and not (taking and tonumber(expiry or 0) <= now) then return 0 end
redis.call('HSET', control, 'lease', token, 'lease_expiry', digits(now + seconds * 1e6))
return 1
