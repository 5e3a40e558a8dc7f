package apply

import (
	"maps"
	"time"
)

const (
	// A field is repaired at once freeRepairs times. Each later repair waits twice as long as the one
	// before, from firstHold up to longestHold.
	freeRepairs            = 3
	firstHold, longestHold = time.Second, 30 * time.Second
	// A fight is over when no repair has been needed for so long.
	peace = time.Minute
)

// A fight counts the recent repairs of one child. It is immutable, and nil is none.
type fight struct {
	// repairs are by the field's path. The empty one stands for the whole object.
	repairs map[string]int
	last    time.Time
}

func (f *fight) isOver(now time.Time) bool { return f == nil || now.Sub(f.last) >= peace }

// holdsUntil returns when some fields may be repaired again.
func (f *fight) holdsUntil(now time.Time, fields []string) time.Time {
	if f.isOver(now) {
		return now
	}
	most := 0
	for _, field := range fields {
		most = max(most, f.repairs[field])
	}
	if most < freeRepairs {
		return now
	}
	return f.last.Add(min(firstHold<<min(most-freeRepairs, 8), longestHold))
}

// after returns the fight once those fields have been repaired.
func (f *fight) after(now time.Time, fields []string) *fight {
	next := &fight{repairs: map[string]int{}, last: now}
	if !f.isOver(now) {
		maps.Copy(next.repairs, f.repairs)
	}
	for _, field := range fields {
		next.repairs[field]++
	}
	return next
}
