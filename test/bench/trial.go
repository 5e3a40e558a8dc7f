package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// How a contender's process is started, and what it prints.
const (
	contendArgument = "contend"
	readyLine       = "ready for writes"
	outcomePrefix   = "outcome: "
)

// A job tells a process which contender to be.
type job struct {
	Work, Contender string
	Size            size
	Kubeconfig      string
	ServerPID       int
	// Profile is the path of the profiles to write, less the extension.
	Profile string
}

type outcome struct {
	Answer  string
	Figures figures
}

// A trial is one run of one contender, in its own process.
type trial struct {
	job
	ctx     context.Context
	config  *rest.Config
	figures figures
	traffic traffic
	// serverBefore is the CPU that the server had used when its count began.
	serverBefore float64
}

func contend(argument string) {
	t := &trial{ctx: context.Background(), figures: figures{}, traffic: traffic{downloads: map[string]int{}}}
	check(json.Unmarshal([]byte(argument), &t.job))
	t.config = must(clientcmd.BuildConfigFromFlags("", t.Kubeconfig))
	t.config.QPS = -1 // no contender waits on a client-side limit
	t.config.Dial = t.traffic.dial
	t.config.Wrap(func(next http.RoundTripper) http.RoundTripper { return &countingTransport{next, &t.traffic} })

	answer := must(findContender(t.Size, t.Work, t.Contender)).run(t)
	fmt.Printf("%s%s\n", outcomePrefix, must(json.Marshal(outcome{answer, t.figures})))
}

func (t *trial) ready() { fmt.Println(readyLine) }

// check ends a contender's process on an error, which fails the benchmark.
func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// digest sums up a set of lines.
func digest(lines []string) string {
	slices.Sort(lines)
	return fmt.Sprintf("%d lines, %.8x", len(lines), sha256.Sum256([]byte(strings.Join(lines, "\n"))))
}

// lines returns the digest of n lines.
func lines(n int, line func(i int) string) string {
	all := make([]string, n)
	for i := range all {
		all[i] = line(i)
	}
	return digest(all)
}

// traffic counts what a contender asks of the server.
type traffic struct {
	requests, lists, impersonated, received atomic.Int64
	// events counts the writes of Events, and writes all others.
	writes, events atomic.Int64
	// refuseStreaming answers as a server without streaming lists does.
	refuseStreaming bool

	mu                   sync.Mutex
	watches, mostWatches int
	// downloads counts the requests for all of a collection, by its path.
	downloads map[string]int
}

func (t *traffic) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &countingConn{conn, t}, nil
}

func (t *traffic) addWatches(n int) (most int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.watches += n
	t.mostWatches = max(t.mostWatches, t.watches)
	return t.mostWatches
}

// noteDownload counts a request if it begins a read of every object of a kind, whole.
func (t *traffic) noteDownload(r *http.Request) {
	query := r.URL.Query()
	resumes := query.Has("watch") && !query.Has("sendInitialEvents") && strings.TrimPrefix(query.Get("resourceVersion"), "0") != ""
	partial := query.Get("fieldSelector") != "" || query.Get("labelSelector") != "" || query.Get("continue") != "" ||
		strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata")
	if !resumes && !partial && slices.Contains([]string{"secrets", "configmaps", "pods", "widgets"}, path.Base(r.URL.Path)) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.downloads[r.URL.Path]++
	}
}

func (t *traffic) mostDownloads() (most int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, n := range t.downloads {
		most = max(most, n)
	}
	return most
}

type countingConn struct {
	net.Conn
	traffic *traffic
}

func (c *countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.traffic.received.Add(int64(n))
	return n, err
}

type countingTransport struct {
	next    http.RoundTripper
	traffic *traffic
}

const streamingRefusal = `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Invalid","code":422,` +
	`"message":"sendInitialEvents is forbidden for watch unless the WatchList feature gate is enabled"}`

func (c *countingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	c.traffic.requests.Add(1)
	if r.Header.Get("Impersonate-User") != "" {
		c.traffic.impersonated.Add(1)
	}
	if r.Method != http.MethodGet && strings.Contains(r.URL.Path, "/events") {
		c.traffic.events.Add(1)
	} else if r.Method != http.MethodGet {
		c.traffic.writes.Add(1)
	}
	query := r.URL.Query()
	if c.traffic.refuseStreaming && query.Has("sendInitialEvents") {
		return &http.Response{
			StatusCode: http.StatusUnprocessableEntity, Request: r,
			Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(streamingRefusal)),
		}, nil
	}
	c.traffic.noteDownload(r)
	response, err := c.next.RoundTrip(r)
	switch {
	case err != nil:
	case query.Has("watch"):
		c.traffic.addWatches(1)
		response.Body = watchBody{response.Body, sync.OnceFunc(func() { c.traffic.addWatches(-1) })}
	case strings.HasSuffix(r.URL.Path, "/pods"):
		c.traffic.lists.Add(1)
	}
	return response, err
}

type watchBody struct {
	io.ReadCloser
	closed func()
}

func (b watchBody) Close() error {
	b.closed()
	return b.ReadCloser.Close()
}
