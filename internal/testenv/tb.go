package testenv

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Timeout bounds every wait. It is generous because it only matters on failure.
const Timeout = 2 * time.Minute

// TB is the part of testing.TB that the helpers need.
type TB interface {
	Helper()
	Context() context.Context
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Eventually polls check until it returns nil, and fails with its last error
// after Timeout.
func Eventually(t TB, check func() error) {
	t.Helper()
	Within(t, Timeout, check)
}

// Within is Eventually with a deadline of the caller's.
func Within(t TB, limit time.Duration, check func() error) {
	t.Helper()
	if err := poll(limit, check); err != nil {
		t.Fatalf("%v", err)
	}
}

func poll(limit time.Duration, check func() error) error {
	deadline := time.Now().Add(limit)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %v: %w", limit, err)
		}
		time.Sleep(pause)
	}
}

func must(t TB, doing string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", doing, err)
	}
}

// requestContext outlives t.Context, so that the helpers work in a Cleanup.
func requestContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), Timeout)
}

// Run calls main as the testing package would call a test, runs the cleanups,
// and returns an exit code: 0, 1 after a failure, or 130 when a signal cut it
// short. Logs go to standard error.
func Run(main func(TB)) int {
	interrupted, release := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer release()
	ctx, cancel := context.WithCancel(context.Background())
	p := &program{ctx: ctx}

	code := 0
	select {
	case <-spawn(func() { main(p) }):
	case <-interrupted.Done():
		code = 130
		p.muted.Store(true) // main is about to lose its server
		release()           // a second signal ends the program at once
	}
	cancel()
	for cleanup := p.pop(); cleanup != nil; cleanup = p.pop() {
		<-spawn(cleanup)
	}
	if code == 0 && p.Failed() {
		return 1
	}
	return code
}

// spawn gives f a goroutine of its own, for Fatalf to end.
func spawn(f func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	return done
}

type program struct {
	ctx           context.Context
	failed, muted atomic.Bool

	mu       sync.Mutex
	cleanups []func()
}

func (*program) Helper()                    {}
func (p *program) Context() context.Context { return p.ctx }
func (p *program) Failed() bool             { return p.failed.Load() }

func (p *program) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, f)
}

func (p *program) pop() func() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.cleanups) == 0 {
		return nil
	}
	last := p.cleanups[len(p.cleanups)-1]
	p.cleanups = p.cleanups[:len(p.cleanups)-1]
	return last
}

func (p *program) Logf(format string, args ...any) {
	if !p.muted.Load() {
		fmt.Fprintln(os.Stderr, fmt.Sprintf(format, args...))
	}
}

func (p *program) Errorf(format string, args ...any) {
	p.failed.Store(true)
	p.Logf("FAIL: %s", fmt.Sprintf(format, args...))
}

func (p *program) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	runtime.Goexit()
}
