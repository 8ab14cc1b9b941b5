-- Part of apply.lua. keys[1] is the shard's set of users with impressions; each further key is one user's.
local function write_impressions(keys, args)
  local users, lifetime, most = keys[1], args[1], tonumber(args[2])
  for at = 2, #keys do
    local user, impression, time, latest, expired = unpack(args, 5 * at - 7, 5 * at - 3)
    if impression == '' then  -- the user is forgotten
      redis.call('DEL', keys[at])
      redis.call('ZREM', users, user)
    else
      redis.call('ZADD', keys[at], time, impression)
      redis.call('ZREMRANGEBYSCORE', keys[at], '-inf', expired)
      redis.call('ZREMRANGEBYRANK', keys[at], 0, -most - 1)
      redis.call('PEXPIRE', keys[at], lifetime)
      redis.call('ZADD', users, 'GT', latest, user)
      redis.call('ZREMRANGEBYSCORE', users, '-inf', expired)
      redis.call('PEXPIRE', users, lifetime)
    end
  end
end
