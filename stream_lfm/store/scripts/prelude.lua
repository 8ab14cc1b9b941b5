-- Put before every script. Redis has no rollback, so scripts check first and write last.

local cursor = 0

local function argument()
  cursor = cursor + 1
  return ARGV[cursor]
end

local function section()
  local values = {}
  for at = 1, tonumber(argument()) do values[at] = ARGV[cursor + at] end
  cursor = cursor + #values
  return values
end

-- The named arguments, and the keys by their names. Further keys follow KEYS[args.named_keys].
local function named()
  local args, key = {}, {}
  while cursor < #ARGV do
    local name = argument()
    if name:sub(-2) == '[]' then args[name:sub(1, -3)] = section() else args[name] = argument() end
  end
  args.named_keys = tonumber(args.named_keys)
  for at = 1, args.named_keys do key[KEYS[at]:match('}:(.*)')] = KEYS[at] end
  return args, key
end

-- The values of one size that a string holds.
local function pieces(packed, size)
  local values = {}
  for at = 1, #packed / size do values[at] = packed:sub(size * at - size + 1, size * at) end
  return values
end

-- unpack() fails at 8,000 values. The step is even, so pairs stay together.
local STEP = 4000

local function write_all(command, key, values)
  for from = 1, #values, STEP do
    redis.call(command, key, unpack(values, from, math.min(from + STEP - 1, #values)))
  end
end

local function read_all(command, key, fields)
  if #fields > 0 and #fields <= STEP then return redis.call(command, key, unpack(fields)) end
  local values = {}
  for from = 1, #fields, STEP do
    local reply = redis.call(command, key, unpack(fields, from, math.min(from + STEP - 1, #fields)))
    for at = 1, #reply do values[from + at - 1] = reply[at] end
  end
  return values
end

local function microseconds()
  local time = redis.call('TIME')
  return time[1] * 1e6 + time[2]
end

-- Lua would print a large number with an exponent and 14 digits.
local function digits(number)
  return string.format('%.0f', number)
end

local function int64(bytes, at)
  return (struct.unpack('<i8', bytes, at or 1))
end

-- Push onto a list that keeps its newest `limit` bytes, counted in a field of the hash `state`.
local function push_capped(list, entry, state, field, limit)
  redis.call('RPUSH', list, entry)
  local size = redis.call('HINCRBY', state, field, #entry)
  while size > limit and redis.call('LLEN', list) > 1 do
    size = redis.call('HINCRBY', state, field, -#redis.call('LPOP', list))
  end
end
