-- One counter of a shared limiter. All times are milliseconds on this server's clock.
--
--   ARGV                                                   KEYS
--   "take", lease, longest attempt, then pairs of limit    the slots, and perhaps the block
--           and window, longest window first
--   "blocked"                                              the block
--   "end", lease, longest window, when it ended or ""      the slots
--   "give_back", lease                                     the slots
--   "block", length, when it is over or ""                 the block
--   "probe"                                                the slots
--   "clock"                                                either
--
-- The slots are a sorted set of leases, scored by when each ends. It returns how long to wait
-- before asking again, which is 0 if the slot is taken or none was asked for, and the time.
local key, action = KEYS[1], ARGV[1]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local wait = 0

local function hold(ends, memory)
  redis.call('ZADD', key, ends, ARGV[2])
  local needed = math.max(ends - now + memory, 1)
  if redis.call('PTTL', key) < needed then
    redis.call('PEXPIRE', key, needed)
  end
end

if action == 'take' then
  -- The lease is already here if this is a repeat.
  redis.call('ZREM', key, ARGV[2])
  wait = KEYS[2] and redis.call('PTTL', KEYS[2]) or 0
  for i = 4, #ARGV, 2 do
    local nth = -tonumber(ARGV[i])
    local ends = redis.call('ZRANGE', key, nth, nth, 'WITHSCORES')[2]
    if ends then
      -- A running attempt is reckoned to end now; the caller asks again.
      wait = math.max(wait, math.min(tonumber(ends), now + 1) + ARGV[i + 1] - now)
    end
  end
  local memory = tonumber(ARGV[5])
  if wait <= 0 and memory then
    redis.call('ZREMRANGEBYSCORE', key, '-inf', now - memory)
    hold(now + ARGV[3], memory)
  end
elseif action == 'blocked' then
  wait = redis.call('PTTL', key)
elseif action == 'end' then
  -- Rounded up. A lease that is not here was granted while this server was out of reach.
  local due = tonumber(redis.call('ZSCORE', key, ARGV[2])) or math.huge
  hold(math.min(due, now + 1, tonumber(ARGV[4]) or math.huge), tonumber(ARGV[3]))
elseif action == 'give_back' then
  redis.call('ZREM', key, ARGV[2])
elseif action == 'block' then
  local length = math.min(tonumber(ARGV[2]), (tonumber(ARGV[3]) or math.huge) - now)
  if length > 0 and redis.call('PTTL', key) < length then
    redis.call('SET', key, 1, 'PX', length)
  end
elseif action == 'probe' then
  -- A server that is out of memory refuses a script only if its first write adds something.
  redis.call('ZADD', key, 0, 'probe')
  redis.call('ZREM', key, 'probe')
  -- An ACL may forbid what only `take` uses.
  redis.call('ZRANGE', key, 0, 0)
  redis.call('ZREMRANGEBYSCORE', key, '-inf', 0)
end
return {math.max(wait, 0), now}
