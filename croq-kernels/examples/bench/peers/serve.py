"""Each line of input is `call PEER SIZE..`, `graph COPIES CALLS PEER SIZE..` or `time CALLS`, and gets a number or an error."""


def seconds(call: Call, calls: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()
    start.record()
    for _ in range(calls):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / calls


def captured(copies: list[Call], calls: int) -> Call:
    """The replay of a graph of this many calls, which go round the copies."""
    for call in copies:
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for number in range(calls):
            copies[number % len(copies)]()
    # The graph keeps no operand alive.
    return lambda operands=copies: graph.replay()


for line in sys.stdin:
    try:
        match line.split():
            case ["call", name, *sizes]:
                timed = PEERS[name](*map(int, sizes))
                print(seconds(timed, 3))
            case ["graph", copies, calls, name, *sizes]:
                timed = captured([PEERS[name](*map(int, sizes)) for _ in range(int(copies))], int(calls))
                print(seconds(timed, 1))
            case ["time", calls]:
                print(seconds(timed, int(calls)))
    except Exception as error:
        print(repr(error).replace("\n", " "))
