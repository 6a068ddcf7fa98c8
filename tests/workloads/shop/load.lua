-- Makes wrk end after the number of replies in its argument, and print their rate. wrk itself counts in whole seconds.

local ffi = require("ffi")
ffi.cdef("int clock_gettime(int clock, long *time);")
local CLOCK_MONOTONIC, WARM_UP = 1, 8

local function now()
    local time = ffi.new("long[2]")
    ffi.C.clock_gettime(CLOCK_MONOTONIC, time)
    return tonumber(time[0]) + tonumber(time[1]) / 1e9
end

local replies, wanted, start = 0

function init(arguments)
    wanted = tonumber(arguments[1])
end

function response(status, headers, body)
    if status ~= 200 or not body:find("</main>", 1, true) then
        print(status, body)
        os.exit(1)
    end
    replies = replies + 1
    if replies == WARM_UP then
        start = now()
    elseif replies == wanted then
        print((wanted - WARM_UP) / (now() - start) .. " per second")
        os.exit(0)
    end
end
