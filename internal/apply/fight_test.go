package apply

import (
	"testing"
	"time"
)

func TestRepairsOfOneFieldSlowDownToALimitUntilThereIsPeace(t *testing.T) {
	var f *fight
	var waits []time.Duration
	now, field := time.Unix(0, 0), []string{".spec.replicas"}
	for range 100 {
		until := f.holdsUntil(now, field)
		waits, now = append(waits, until.Sub(now)/time.Second), until
		f = f.after(now, field)
	}
	expect(t, "the first waits, in seconds", waits[:10], []time.Duration{0, 0, 0, 1, 2, 4, 8, 16, 30, 30})
	expect(t, "the last", waits[99], 30)

	expect(t, "the wait of another field", f.holdsUntil(now, []string{".spec.paused"}), now)
	expect(t, "that of a write which repairs nothing", f.holdsUntil(now, nil), now)
	expect(t, "that of both fields", f.holdsUntil(now, []string{".spec.paused", field[0]}), now.Add(longestHold))

	now = now.Add(peace)
	expect(t, "the wait after a repair in peace", f.after(now, field).holdsUntil(now, field), now)
	expect(t, "the repairs that the earlier fight has counted", f.repairs[field[0]], 100)
}
