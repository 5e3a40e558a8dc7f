package watch

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// A State is one step of a watch's life.
//
//	Pending ──► Live ◄──► Reconnecting ──► Unavailable ──► Live
//	   └──────────┴─────────────┴──────────────┴─────────► Denied
type State int

// The states.
const (
	// Pending has never been Live.
	Pending State = iota
	Live
	// Reconnecting has been failing for less than the staleness bound.
	Reconnecting
	// Unavailable has not been Live within the staleness bound. It goes on trying.
	Unavailable
	// Denied is final.
	Denied
)

// A Status is what a Sink is told.
type Status struct {
	State State
	// Version is where a Live watch goes on from.
	Version string
	// Err is the last failure, unless the watch is Live.
	Err error
	// Lasting says that requests have kept failing for Shared.Patience.
	Lasting bool
	Denial  kinds.Denial
}

// state holds every transition of a watch. Its timers report too, so it has a
// mutex, which keeps the reports in order.
type state struct {
	shared *Shared
	report func(Status)

	mu     sync.Mutex
	status Status
	// moved says that the watch has begun again since it was last reported Live.
	moved        bool
	failingSince time.Time
	// deadline is when the watch becomes Unavailable, or zero.
	deadline time.Time
	timer    *time.Timer
}

// attempting is called as a turn begins.
func (s *state) attempting() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.status.State == Pending && s.deadline.IsZero() {
		s.deadline = time.Now().Add(s.shared.StalenessBound)
	}
	if left := time.Until(s.deadline); left > 0 {
		s.giveUpAfter(left)
	} else if !s.deadline.IsZero() {
		// The deadline passed in our own queue, so the server gets one more chance.
		s.giveUpAfter(min(s.shared.StallTimeout, s.shared.StalenessBound))
	}
}

func (s *state) current() State {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status.State
}

func (s *state) interrupted() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.failingSince.IsZero()
}

// began notes that the watch has a new starting point.
func (s *state) began() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.moved = true
}

// connected says that the request of ctx works, unless it has ended meanwhile.
func (s *state) connected(ctx context.Context, version string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil || s.status.State == Live && !s.moved {
		return
	}
	s.stopTimer()
	s.moved, s.failingSince, s.deadline = false, time.Time{}, time.Time{}
	s.set(Status{State: Live, Version: version})
}

func (s *state) failed(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shared.Metrics.Restarts.Add(1)
	now, next := time.Now(), s.status.State
	if s.failingSince.IsZero() {
		s.failingSince = now
	}
	switch {
	case next == Live:
		next, s.deadline = Reconnecting, now.Add(s.shared.StalenessBound)
		s.giveUpAfter(s.shared.StalenessBound)
	case !s.deadline.IsZero() && !now.Before(s.deadline):
		s.giveUp(err)
		return
	}
	s.set(Status{State: next, Err: err, Lasting: next == Unavailable || now.Sub(s.failingSince) >= s.shared.Patience()})
}

func (s *state) denied(err error, denial kinds.Denial) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopTimer()
	s.set(Status{State: Denied, Err: err, Denial: denial})
}

// stop stops the timer, until the next attempt.
func (s *state) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopTimer()
}

// The methods below need the mutex.

func (s *state) set(status Status) {
	s.status = status
	s.report(status)
}

func (s *state) giveUp(err error) {
	s.stopTimer()
	s.deadline = time.Time{}
	s.set(Status{State: Unavailable, Err: err, Lasting: true})
}

func (s *state) giveUpAfter(d time.Duration) {
	s.stopTimer()
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.timer != timer {
			return
		}
		err := s.status.Err
		if err == nil {
			err = fmt.Errorf("its watch has not synced within %v", s.shared.StalenessBound)
		}
		s.giveUp(err)
	})
	s.timer = timer
}

func (s *state) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}
