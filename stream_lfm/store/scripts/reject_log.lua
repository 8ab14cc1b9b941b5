-- Part of the scripts that change rejects. `rejects:log` holds them in order, each as its number, the size
-- of its users' keys, those keys and the reject. `rejects:users` holds a user's key and a number for each.

local OVERHEAD = 100  -- bytes for a member of a sorted set

local function users_of(entry)
  return pieces((struct.unpack('<I4c0', entry, 9)), 8)
end

local function count_bytes(key, entry, sign)
  return redis.call('HINCRBY', key.state, 'reject_size', sign * (#entry + OVERHEAD * (1 + #users_of(entry))))
end

local function remove_reject(key, entry)
  redis.call('ZREM', key['rejects:log'], entry)
  for _, user in ipairs(users_of(entry)) do redis.call('ZREM', key['rejects:users'], user .. entry:sub(1, 8)) end
  return count_bytes(key, entry, -1)
end

local function add_rejects(key, rejects, byte_limit)
  for _, reject in ipairs(rejects) do
    local number = redis.call('HINCRBY', key.state, 'last_reject', 1)
    local entry = struct.pack('<i8', number) .. reject
    redis.call('ZADD', key['rejects:log'], number, entry)
    for _, user in ipairs(users_of(entry)) do redis.call('ZADD', key['rejects:users'], 0, user .. entry:sub(1, 8)) end
    local size = count_bytes(key, entry, 1)
    while size > byte_limit and redis.call('ZCARD', key['rejects:log']) > 1 do
      size = remove_reject(key, redis.call('ZRANGE', key['rejects:log'], 0, 0)[1])
    end
  end
end
