package main

import (
	"fmt"
	"os"
	"runtime"
	"runtime/metrics"
	"runtime/pprof"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A metric names a figure. Times are in seconds, and sizes in bytes.
type metric string

const (
	elapsed        metric = "time"
	cpu            metric = "CPU"
	kept           metric = "kept"
	peak           metric = "peak"
	resident       metric = "resident"
	residentGrowth metric = "growth of peak RSS"
	downloads      metric = "downloads of a kind"
	perUnread      metric = "kept for each"
	serverCPU      metric = "server CPU"
	requests       metric = "requests"
	watches        metric = "watches"
	received       metric = "received"
	passes         metric = "passes"
	perEvent       metric = "event"
	perUpdate      metric = "cached event"
	perTrack       metric = "re-track"
	perGet         metric = "a repeated Get"
	perForget      metric = "forget"
	perRef         metric = "each"
	perWoken       metric = "each, woken"
	perStack       metric = "stacks of each"
	perMinute      metric = "requests of each in a minute at rest"
	leftOver       metric = "goroutines and sockets left"
	wakes          metric = "wakes"
	p50            metric = "p50"
	p99            metric = "p99"
	repeated       metric = "requests to read again"
	share          metric = "share"
	failures       metric = "failed reads"
	slowest        metric = "slowest"
	growth         metric = "growth"
	staleReads     metric = "stale reads"
	firstWrites    metric = "writes"
	firstEvents    metric = "events"
	restWrites     metric = "writes at rest"
	perRestPass    metric = "CPU of a pass at rest"
	perRepair      metric = "writes for a repair"
	restartWrites  metric = "writes after a restart"
	restartTime    metric = "time of a restart"
)

type figures map[metric]float64

// sampleEvery trades the accuracy of the peak for the CPU that sampling takes.
const sampleEvery = 5 * time.Millisecond

// meter records what sync costs, from before it makes a client until it has its
// answer. sync returns what a running controller would go on holding.
func (t *trial) meter(sync func() (held any)) {
	base := liveHeap()
	stop, highest := make(chan struct{}), make(chan float64)
	go func() { highest <- watchHeap(stop) }()
	stopProfile := t.startProfile("")
	start, ownBefore := time.Now(), cpuTime(os.Getpid())
	t.discovered()

	held := sync()

	t.figures[elapsed] = time.Since(start).Seconds()
	t.figures[cpu] = cpuTime(os.Getpid()) - ownBefore
	t.figures[serverCPU] = cpuTime(t.ServerPID) - t.serverBefore
	close(stop)
	t.figures[peak] = <-highest - base
	t.figures[resident] = procBytes("/proc/self/status", "VmHWM")
	t.figures[requests] = float64(t.traffic.requests.Load())
	t.figures[received] = float64(t.traffic.received.Load())
	t.figures[watches] = float64(t.traffic.addWatches(0))
	t.figures[kept] = liveHeap() - base
	stopProfile()
	runtime.KeepAlive(held)
}

// discovered starts the count of requests, bytes and the server's CPU afresh. The
// works that set discovery aside call it once they have connected and resolved the kind.
func (t *trial) discovered() {
	t.serverBefore = cpuTime(t.ServerPID)
	t.traffic.requests.Store(0)
	t.traffic.received.Store(0)
}

// heapSample reads the size of the heap's objects, dead or alive.
type heapSample [1]metrics.Sample

func (s *heapSample) read() float64 {
	s[0].Name = "/memory/classes/heap/objects:bytes"
	metrics.Read(s[:])
	return float64(s[0].Value.Uint64())
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // the second empties every sync.Pool
	return new(heapSample).read()
}

func watchHeap(stop <-chan struct{}) (highest float64) {
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	for sample := new(heapSample); ; {
		select {
		case <-ticker.C:
			highest = max(highest, sample.read())
		case <-stop:
			return max(highest, sample.read())
		}
	}
}

// cpuTime reads the clock that clock_getcpuclockid(3) names, which is far finer
// than the ticks of /proc.
func cpuTime(pid int) float64 {
	var now unix.Timespec
	check(unix.ClockGettime(int32(^pid<<3|2), &now))
	return time.Duration(now.Nano()).Seconds()
}

// timeEach returns the mean CPU time of n calls, with the collector's share.
func timeEach(n int, call func(i int)) float64 {
	runtime.GC()
	start := cpuTime(os.Getpid())
	for i := range n {
		call(i)
	}
	return (cpuTime(os.Getpid()) - start) / float64(n)
}

// startProfile takes a suffix for the names of the files.
func (t *trial) startProfile(suffix string) (stop func()) {
	if t.Profile == "" {
		return func() {}
	}
	cpuFile, heapFile := must(os.Create(t.Profile+suffix+".cpu")), must(os.Create(t.Profile+suffix+".heap"))
	check(pprof.StartCPUProfile(cpuFile))
	return func() {
		pprof.StopCPUProfile()
		check(pprof.WriteHeapProfile(heapFile))
		check(cpuFile.Close())
		check(heapFile.Close())
	}
}

func procField(path, name string) string {
	for line := range strings.Lines(string(must(os.ReadFile(path)))) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return "an unknown " + name
}

func procBytes(path, name string) float64 {
	kilobytes, err := strconv.ParseFloat(strings.TrimSuffix(procField(path, name), " kB"), 64)
	if err != nil {
		check(fmt.Errorf("reading %s in %s: %w", name, path, err))
	}
	return 1024 * kilobytes
}
