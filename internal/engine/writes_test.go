package engine_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// An answer is how much the writer hears of its write.
type answer string

const (
	whole        answer = "whole"
	onlyMetadata answer = "only metadata"
	lost         answer = "lost"
	lostNameless answer = "lost, of a generated name"
	failed       answer = "500"
	otherServer  answer = "from another address"
)

var answers = []answer{whole, onlyMetadata, lost, lostNameless, otherServer}

type transportFunc func(*http.Request) (*response, error)

func (f transportFunc) RoundTrip(h *http.Request) (*response, error) { return f(h) }

// own runs a change of one object, and returns what passes the answer to that write
// through ObserveWrites.
func (r *rig) own(key types.NamespacedName, how answer, change func()) (hear func()) {
	s := r.server
	var before, after *widget
	s.with(func() { before = s.objects[key] })
	change()
	method, host, name, body := http.MethodPut, "cluster", "/"+key.Name, ""
	s.with(func() {
		switch after = s.objects[key]; {
		case after != nil:
			body = s.encode(request{metadata: how == onlyMetadata}, widgets, after, after.version)
		case before != nil:
			method, body = http.MethodDelete, fmt.Sprintf(`{"apiVersion":"v1","kind":"Status","details":{"uid":"%d"}}`, before.uid)
		}
	})
	switch {
	case how == otherServer:
		host = "elsewhere"
	case how == lostNameless && after != nil:
		method, name = http.MethodPost, ""
	}
	resource := r.kind.Resource
	return func() {
		url := "http://" + host + "/apis/example.com/v1/namespaces/" + key.Namespace + "/" + resource + name
		ctx, timeOut := context.WithCancel(duck.WithInformerFactory(r.ctx, r.factory)) // itself, and no wrapper of it
		defer timeOut()
		resp, err := duck.ObserveWrites(transportFunc(func(*http.Request) (*response, error) {
			switch how {
			case lost, lostNameless:
				timeOut()
				return nil, ctx.Err()
			case failed:
				return respond(http.StatusInternalServerError, strings.NewReader(""))
			}
			return respond(http.StatusOK, strings.NewReader(body))
		})).RoundTrip(must(http.NewRequestWithContext(ctx, method, url, nil)))
		if err == nil {
			_ = resp.Body.Close()
		}
	}
}

// lagWatches delays the events of the open watches, and any answer by a little.
func (r *rig) lagWatches(d time.Duration) {
	r.server.with(func() {
		for stream := range r.server.streams {
			stream.lag = d
		}
		r.server.intercept = func(r request, answer answerFunc) (*response, error) {
			defer pause(r.ctx, 10*time.Millisecond)
			return answer()
		}
	})
}

// listOnes returns the values of the widgets that have the label id=1.
func (r *rig) listOnes() string {
	var values []string
	ref := refTo(r.kind, types.NamespacedName{})
	ref.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"id": "1"}}
	err := r.tracker.Observe(r.ctx, lister, func(ctx context.Context) error {
		all, err := tracker.List[spec](ctx, ref)
		for _, each := range all {
			values = append(values, strconv.Itoa(each.Spec.Value))
		}
		return err
	})
	return strings.Join(values, ",") + tracker.Reason(err)
}

func TestNoReadIsOlderThanAnOwnWrite(t *testing.T) {
	key := keyOf(0, 50)
	steps := []struct {
		name, get, list string
		change          func(*widget)
	}{
		{"create", "2", "2", func(w *widget) { w.value, w.labelID = 2, 1 }},
		{"update", "3", "3", func(w *widget) { w.value = 3 }},
		{"leave", "3", "", func(w *widget) { w.labelID = 0 }},
		{"enter", "3", "3", func(w *widget) { w.labelID = 1 }},
		{"delete", "NotFound", "", nil},
	}
	for _, setting := range []string{"narrow", "wide", "watch alone", "unordered"} {
		for _, how := range answers {
			t.Run(setting+"/"+string(how), func(t *testing.T) {
				simulate(t, func(t *testing.T, r *rig) {
					switch setting {
					case "wide":
						r.getAll(1, 20)
					case "watch alone":
						r.server.allow(func(verb string, _ kinds.Scope) bool { return verb == "watch" })
					case "unordered":
						r.server.unordered = true
					}
					r.get(key)
					r.listOnes()
					elapse(5 * time.Second)
					for _, step := range steps {
						r.lagWatches(time.Second)
						r.takeAllWakes()
						r.own(key, how, func() {
							if step.change == nil {
								r.server.remove(key)
							} else {
								r.server.edit(key, step.change)
							}
						})()
						got, listed := r.get(key), r.listOnes()
						if how == whole && setting != "unordered" && (got != step.get || listed != step.list) {
							t.Fatalf("%s: read %q and %q, although the answer had the object", step.name, got, listed)
						}
						if got != step.get && got != "Pending" || listed != step.list && listed != "Pending" {
							t.Fatalf("%s: read %q and %q, which is older", step.name, got, listed)
						}
						r.takeAllWakes()
						elapse(5 * time.Second)
						if got == "Pending" && r.takeWakes(key) == 0 || listed == "Pending" && r.takeWakes(lister) == 0 {
							t.Fatalf("%s: a pending read was not followed by a wake", step.name)
						}
						expect(t, step.name, []string{r.get(key), r.listOnes()}, []string{step.get, step.list})
					}
				})
			})
		}
	}
}

func TestAnOwnWriteThatNobodyCanSeeWakesNobody(t *testing.T) {
	for _, how := range answers {
		simulate(t, func(t *testing.T, r *rig) {
			r.server.fill(1, 1, 0)
			key := keyOf(0, 0)
			r.get(key)
			elapse(time.Second)
			r.lagWatches(time.Second)
			r.takeAllWakes()
			r.own(key, how, func() { r.server.edit(key, func(w *widget) { w.noise++ }) })()
			elapse(5 * time.Second)
			expect(t, "wakes after an answer that is "+string(how), r.takeAllWakes(), 0)
		})
	}
}

func TestAWriteThatChangesNothingHoldsNoReadBack(t *testing.T) {
	for _, how := range []answer{whole, onlyMetadata, otherServer} {
		for _, unordered := range []bool{false, true} {
			simulate(t, func(t *testing.T, r *rig) {
				r.server.unordered = unordered
				r.server.fill(1, 1, 0)
				key := keyOf(0, 0)
				r.get(key)
				elapse(5 * time.Second)
				r.lagWatches(time.Second)
				r.own(key, how, func() {})()
				expect(t, "after an answer that is "+string(how), r.get(key), "1")
			})
		}
	}
}

func TestAnsweredWritesCostNoRequest(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.fill(1, 20, 0)
		r.getAll(1, 20)
		elapse(time.Second)
		r.server.takeRequests()
		for i, lag := range []time.Duration{0, time.Second} {
			r.lagWatches(lag)
			hear := r.own(keyOf(0, i), whole, func() { r.server.remove(keyOf(0, i)) })
			synctest.Wait()
			hear()
		}
		r.own(keyOf(0, 2), whole, func() { r.server.set(keyOf(0, 2), 2) })()
		elapse(5 * time.Second)
		expect(t, "requests", len(r.server.takeRequests()), 0)
		expect(t, "reads", r.getAll(1, 3), counts{"NotFound": 2, "2": 1})
	})
}

func TestALateAnswerDoesNotBringBackADeletedObject(t *testing.T) {
	for _, names := range []int{0, 20} {
		simulate(t, func(t *testing.T, r *rig) {
			r.getAll(1, names)
			r.listOnes()
			elapse(time.Second)
			key := keyOf(0, 50)
			hear := r.own(key, whole, func() { r.server.edit(key, func(w *widget) { w.labelID = 1 }) })
			r.server.remove(key)
			elapse(20 * time.Second)
			hear()
			expect(t, "the list", r.listOnes(), "")
		})
	}
}

// Somebody else puts an object into a selector, and an own write takes it out before the watch has shown it.
func TestALaggingWatchShowsNothingThatAnOwnWriteHasTakenOutOfASelector(t *testing.T) {
	key := keyOf(0, 50)
	remove := func(s *server) { s.remove(key) }
	relabel := func(s *server) { s.edit(key, func(w *widget) { w.labelID = 0 }) }
	for _, setting := range []string{"narrow", "watch alone", "unordered"} {
		for name, write := range map[string]struct {
			how    answer
			change func(*server)
		}{
			"a deletion whose answer is lost": {lost, remove},
			"a deletion at another address":   {otherServer, remove},
			"a change of labels":              {whole, relabel},
			"the deletion of its successor":   {whole, nil},
		} {
			t.Run(setting+"/"+name, func(t *testing.T) {
				simulate(t, func(t *testing.T, r *rig) {
					r.server.unordered = setting == "unordered"
					if setting == "watch alone" {
						r.server.allow(func(verb string, _ kinds.Scope) bool { return verb == "watch" })
					}
					r.listOnes()
					elapse(5 * time.Second)
					r.lagWatches(time.Second)
					r.server.edit(key, func(w *widget) { w.value, w.labelID = 2, 1 })
					change := write.change
					if change == nil {
						remove(r.server)
						relabel(r.server)
						change = remove
					}
					r.own(key, write.how, func() { change(r.server) })()
					pending := false
					for range 600 {
						woken, listed := r.takeWakes(lister) > 0, r.listOnes()
						if listed != "" && listed != "Pending" {
							t.Fatalf("read %q, which is older than the write", listed)
						}
						if pending && listed == "" && !woken {
							t.Fatal("a pending read was not followed by a wake")
						}
						pending = listed == "Pending"
						elapse(5 * time.Millisecond)
					}
					r.server.edit(key, func(w *widget) { w.value, w.labelID = 3, 1 })
					elapse(5 * time.Second)
					expect(t, "once it has entered again", r.listOnes(), "3")
				})
			})
		}
	}
}

func TestAnUnseenWriteHoldsBackOnlyWhatItMayHaveChanged(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.fill(2, 2, 0)
		r.getAll(2, 2)
		elapse(time.Second)
		r.lagWatches(time.Second)
		r.own(keyOf(0, 0), lost, func() { r.server.set(keyOf(0, 0), 1) })()
		expect(t, "after a write by name", r.getAll(2, 2), counts{"Pending": 1, "1": 3})
		r.own(keyOf(0, 9), lostNameless, func() { r.server.set(keyOf(0, 9), 1) })()
		expect(t, "after one with no name", r.getAll(2, 2), counts{"Pending": 2, "1": 2})
	})
}

func TestAWriteInDoubtIsSettledAfterAnOutage(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		key := keyOf(0, 0)
		r.server.set(key, 1)
		r.get(key)
		elapse(time.Second)
		r.server.with(func() { r.server.down = errors.New("timeout") })
		r.server.cut(1, io.ErrUnexpectedEOF)
		r.own(key, lost, func() { r.server.set(key, 2) })()
		expect(t, "at first", r.get(key), "Pending")
		elapse(5 * time.Minute)
		expect(t, "past the staleness bound", r.get(key), "Unavailable")
		r.server.with(func() { r.server.down = nil })
		elapse(time.Minute)
		expect(t, "afterwards", r.get(key), "2")
	})
}

// A retry that found its read pending would be woken, and so never back off.
func TestAWriteThatFailsIsSettledBeforeItsCallerHears(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		key := keyOf(0, 0)
		r.get(key)
		elapse(time.Second)
		r.lagWatches(time.Second)
		r.own(key, failed, func() {})()
		expect(t, "the read", r.get(key), "NotFound")
	})
}
