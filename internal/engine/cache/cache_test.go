package cache

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

var (
	widgets = kinds.Resource{GroupVersionResource: schema.GroupVersionResource{Version: "v1", Resource: "widgets"}, Kind: "Widget", Namespaced: true}
	shop    = kinds.Scope{Namespace: "shop"}
	nameA   = kinds.Scope{Namespace: "shop", Name: "a"}
	reds    = kinds.Scope{Namespace: "shop", Selector: "color=red"}
	blues   = kinds.Scope{Namespace: "shop", Selector: "color=blue"}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// An object's value, in every shape, is its version.
type object struct {
	name, color string
	version     int
	// metadata makes it an announcement.
	metadata bool
	// decoding is called by As.
	decoding func()
}

func red(name string, version int) object { return object{name: name, color: "red", version: version} }
func blue(name string, version int) object {
	return object{name: name, color: "blue", version: version}
}

func announced(o object) object {
	o.metadata = true
	return o
}

func (o object) Identity() *shape.Object {
	return &shape.Object{Namespace: "shop", Name: o.name, UID: "u", ResourceVersion: strconv.Itoa(o.version), Labels: shape.NewLabels(map[string]string{"color": o.color})}
}

func (o object) As(shape.Shape) (*shape.Object, error) {
	if o.metadata {
		return nil, shape.ErrOnlyMetadata
	}
	if o.decoding != nil {
		o.decoding()
	}
	decoded := o.Identity()
	decoded.Value = o.version
	return decoded, nil
}

type reader struct {
	*Subscription
	wakes []string
}

func (r *reader) Wake(_ source.Subscription, change source.Change) {
	r.wakes = append(r.wakes, string(change.Type))
}

type fixture struct {
	*Cache
	t *testing.T
}

func setUp(t *testing.T, grace time.Duration) fixture {
	return fixture{New(Config{Resource: widgets, IdleGrace: grace}), t}
}

func (f fixture) subscribe(scope kinds.Scope) *reader { return f.subscribeTo(scope, ".value") }

func (f fixture) subscribeTo(scope kinds.Scope, path string) *reader {
	r := &reader{}
	r.Subscription = f.Subscribe(source.Query{Shape: must(shape.Field(path)), Namespace: scope.Namespace, Name: scope.Name, Selector: scope.Selector}, r)
	return r
}

func (f fixture) attach(scope kinds.Scope, version int) *Watch {
	return must(f.Attach(scope, scope == shop, strconv.Itoa(version)))
}

func (f fixture) finish(read *Read, version int, objects ...object) {
	f.t.Helper()
	defer read.Close()
	for _, o := range objects {
		must(read.Add(o))
	}
	if err := read.Finish(strconv.Itoa(version)); err != nil {
		f.t.Fatal(err)
	}
}

func (f fixture) fill(scope kinds.Scope, version int, objects ...object) {
	f.t.Helper()
	f.finish(f.ReadReference(f.t.Context(), scope), version, objects...)
}

// sees checks a reader's answer, as "a@1 b@2" or a reason, and its wakes since the
// last check.
func (f fixture) sees(r *reader, answer, wakes string) {
	f.t.Helper()
	objects, err := r.List()
	var got []string
	for _, o := range objects {
		got = append(got, fmt.Sprint(o.Name, "@", o.Value))
	}
	if got, woken := strings.Join(got, " ")+string(failure.ReasonOf(err)), strings.Join(r.wakes, " "); got != answer || woken != wakes {
		f.t.Fatalf("got %q after the wakes %q, want %q after %q", got, woken, answer, wakes)
	}
	r.wakes = nil
}

func (f fixture) due(scope kinds.Scope, want Due) {
	f.t.Helper()
	if got := f.Due(scope); got != want {
		f.t.Fatalf("the reason to fill %+v is %d, want %d", scope, got, want)
	}
}

func TestAReferenceIsServedOnlyOnceItIsBothReadAndWatched(t *testing.T) {
	for _, scope := range []kinds.Scope{nameA, reds} {
		f := setUp(t, 0)
		r := f.subscribe(scope)
		f.fill(scope, 5, red("a", 3))
		f.sees(r, "Pending", "")
		f.attach(scope, 5)
		f.sees(r, "a@3", "Synced")
		f.due(scope, NotDue)
	}
}

func TestANewReferenceWaitsForAllThatItsWatchHasDropped(t *testing.T) {
	f := setUp(t, 0)
	ahead := f.attach(shop, 1)
	behind := f.attach(nameA, 1)
	must(ahead.Changed(red("a", 7)))
	r := f.subscribe(nameA)
	must(behind.Changed(red("a", 4)))
	f.sees(r, "Pending", "")
	read := f.ReadReference(t.Context(), nameA)
	if got := read.NotOlderThan(); got != "7" {
		t.Errorf("the fill may be as old as %q", got)
	}
	f.finish(read, 7, red("a", 7))
	f.sees(r, "a@7", "Synced")
}

func TestAnEntryNeverGoesBackNotEvenFromAbsence(t *testing.T) {
	f := setUp(t, 0)
	r, w := f.subscribe(nameA), f.attach(shop, 1)
	f.fill(nameA, 9)
	f.sees(r, "", "Synced")
	must(w.Changed(red("a", 4)))
	must(w.Deleted(red("a", 6)))
	f.sees(r, "", "")
	must(w.Changed(red("a", 10)))
	f.sees(r, "a@10", "Added")
}

func TestAnAnnouncementServesTheOldValueUntilTheFill(t *testing.T) {
	f := setUp(t, 0)
	named, selecting, w := f.subscribe(nameA), f.subscribe(reds), f.attach(shop, 1)
	f.finish(f.ReadAll(t.Context(), Bulk{Namespace: "shop"}), 2, red("a", 2), blue("b", 1))
	f.sees(named, "a@2", "Synced")
	f.sees(selecting, "a@2", "Synced")

	must(w.Changed(announced(red("a", 3))))
	must(w.Changed(announced(red("b", 4))))
	if wanted := must(w.Changed(announced(blue("c", 5)))); wanted || f.Totals().Objects != 1 {
		t.Errorf("an unwanted object was wanted (%v), or kept (%+v)", wanted, f.Totals())
	}
	f.sees(named, "a@2", "")
	f.sees(selecting, "a@2", "")
	f.due(nameA, Announced)

	f.fill(nameA, 5, red("a", 3))
	f.fill(kinds.Scope{Namespace: "shop", Name: "b"}, 5, red("b", 4))
	f.sees(named, "a@3", "Updated")
	f.sees(selecting, "a@3 b@4", "Updated Added")
	must(w.Changed(announced(blue("b", 6)))) // leaving needs no content
	f.sees(selecting, "a@3", "Removed")
}

func TestASlowReadBringsBackNothingThatHasLeftSince(t *testing.T) {
	f := setUp(t, 0)
	r, w := f.subscribe(reds), f.attach(shop, 3)
	read := f.ReadReference(t.Context(), reds)
	must(w.Deleted(red("a", 4)))
	must(w.Changed(blue("b", 5)))
	f.finish(read, 3, red("a", 1), red("b", 2), red("c", 3))
	f.sees(r, "c@3", "Synced")
}

func TestALaggingWatchBringsBackNothingThatAFillFoundGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := setUp(t, 0)
		r, w := f.subscribe(reds), f.attach(shop, 1)
		f.fill(reds, 1, red("a", 1))
		must(w.Changed(announced(red("a", 2))))
		f.fill(nameA, 9)
		f.sees(r, "", "Synced Removed")
		time.Sleep(time.Minute)
		f.Sweep()
		must(w.Changed(red("a", 3)))
		f.sees(r, "", "")

		must(w.Deleted(red("a", 9)))
		time.Sleep(time.Minute)
		if next := f.Sweep(); len(f.gone) > 0 || !next.IsZero() {
			t.Errorf("%v is remembered after the watch has passed it, until %v", f.gone, next)
		}
	})
}

// In each race, a@2 is red, and news of it comes when the selector of reds has moved past that.
func TestNewsThatIsTooOldForASelectorLosesNoObject(t *testing.T) {
	checkMetadata := func(f fixture) {
		f.finish(f.ReadAll(f.t.Context(), Bulk{Namespace: "shop", OnlyMetadata: true}), 5, announced(red("a", 2)))
	}
	for name, race := range map[string]func(fixture, *Watch) (final object){
		"a fill that is older than the last announcement": func(f fixture, w *Watch) object {
			slow := f.ReadReference(f.t.Context(), nameA)
			must(w.Changed(announced(blue("a", 3))))
			f.fill(reds, 5)
			f.finish(slow, 2, red("a", 2))
			return blue("a", 3)
		},
		"the events of a lagging watch": func(f fixture, w *Watch) object {
			f.fill(reds, 5)
			must(w.Changed(announced(red("a", 3))))
			must(w.Changed(announced(blue("a", 4))))
			return blue("a", 4)
		},
		"a fill of a referenced name that a check of metadata overtakes": func(f fixture, _ *Watch) object {
			f.subscribe(nameA)
			slow := f.ReadReference(f.t.Context(), nameA)
			checkMetadata(f)
			f.finish(slow, 5, red("a", 2))
			return red("a", 2)
		},
		"a fill of the selector that a check of metadata overtakes": func(f fixture, _ *Watch) object {
			slow := f.ReadReference(f.t.Context(), reds)
			checkMetadata(f)
			f.finish(slow, 5, red("a", 2))
			return red("a", 2)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t, 0)
			readers, w := map[string]*reader{"red": f.subscribe(reds), "blue": f.subscribe(blues)}, f.attach(shop, 1)
			f.finish(f.ReadAll(t.Context(), Bulk{Namespace: "shop"}), 1)
			must(w.Changed(announced(red("a", 2))))
			final := race(f, w)
			f.sweep(time.Now().Add(time.Hour))
			f.due(nameA, Announced)
			f.fill(nameA, 5, final)
			f.sees(readers[final.color], fmt.Sprint("a@", final.version), "Synced Added")
			f.due(nameA, NotDue)
		})
	}
}

func TestAWatchThatStartsInThePastBringsBackNothingThatASelectorHasLost(t *testing.T) {
	f := setUp(t, 0)
	selecting, named := f.subscribe(reds), f.subscribe(nameA)
	f.fill(reds, 1)
	f.attach(reds, 1).Detach()
	f.fill(nameA, 3, red("a", 3))
	byName := f.attach(nameA, 3)
	must(byName.Changed(blue("a", 4)))
	f.sees(selecting, "", "Synced Added Removed")
	named.Cancel()
	byName.Detach()
	f.sweep(time.Now().Add(time.Hour))
	must(f.attach(shop, must(strconv.Atoi(f.Known("shop")))).Changed(red("a", 2)))
	f.sees(selecting, "", "")
}

func TestLeavingASelectorIsNoDeletionForAName(t *testing.T) {
	f := setUp(t, 0)
	named, selecting := f.subscribe(nameA), f.subscribe(reds)
	f.fill(nameA, 1, red("a", 1))
	f.fill(reds, 1, red("a", 1))
	byName, bySelector := f.attach(nameA, 1), f.attach(reds, 1)
	must(bySelector.Deleted(red("a", 3)))
	must(byName.Changed(red("a", 2)))
	f.sees(named, "a@2", "Synced Updated")
	f.sees(selecting, "", "Synced Removed")
}

func TestABulkReadCallsAbsentOnlyWhatItCouldHaveBrought(t *testing.T) {
	f := setUp(t, 0)
	f.attach(shop, 1)
	early := f.subscribe(kinds.Scope{Namespace: "shop", Name: "z"})
	read := f.ReadAll(t.Context(), Bulk{Namespace: "shop"})
	must(read.Add(red("a", 1)))
	late := f.subscribe(nameA)
	f.finish(read, 2)
	f.sees(early, "", "Synced")
	f.sees(late, "Pending", "")
}

func TestAWatchThatLeavesAGapMakesAFillDueAndOneThatDoesNotMakesNone(t *testing.T) {
	for _, scope := range []kinds.Scope{nameA, reds} {
		f := setUp(t, 0)
		r := f.subscribe(scope)
		f.fill(scope, 1, red("a", 1))
		narrow := f.attach(scope, 1)
		must(0, narrow.Bookmarked("5"))
		narrow.Detach()
		f.attach(shop, must(strconv.Atoi(f.Known("shop")))).Detach()
		f.due(scope, NotDue)

		f.attach(shop, 6)
		f.due(scope, Gap)
		f.finish(f.ReadAll(t.Context(), Bulk{Namespace: "shop", OnlyMetadata: true}), 6, announced(red("a", 1)))
		f.due(scope, NotDue)
		f.sees(r, "a@1", "Synced")
	}
}

func TestAShapeThatIsWantedWhileNewsIsDecodedGetsItToo(t *testing.T) {
	f := setUp(t, 0)
	first, w := f.subscribe(nameA), f.attach(shop, 1)
	var second *reader
	news := red("a", 2)
	news.decoding = func() {
		if second == nil {
			second = f.subscribeTo(nameA, ".other")
		}
	}
	must(w.Changed(news))
	f.sees(first, "a@2", "Synced")
	f.sees(second, "a@2", "Synced")
}

func TestAFailureDropsTheContentAndNothingOldIsServedAfterIt(t *testing.T) {
	forbidden := &Failure{Reason: failure.Forbidden, Err: func(s kinds.Scope) error { return widgets.Forbidden(s, kinds.Denial{}) }}
	for _, scope := range []kinds.Scope{nameA, reds} {
		f := setUp(t, 0)
		r, w := f.subscribe(scope), f.attach(shop, 1)
		f.fill(scope, 1, red("a", 1))
		f.Fail(shop, true, forbidden, All)
		f.sees(r, "a@1", "Synced") // a watch still covers it
		w.Detach()
		f.Fail(shop, true, forbidden, OnlyUnserved)
		f.sees(r, "a@1", "")
		f.Fail(shop, true, forbidden, All)
		f.attach(shop, 1)
		f.sees(r, "Forbidden", "Forbidden")
		if f.Totals().Objects != 0 {
			t.Errorf("the cache holds %+v", f.Totals())
		}
		f.fill(scope, 2, red("a", 2))
		f.sees(r, "a@2", "Synced")
	}
}

func TestEverythingGoesAfterTheIdleGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := setUp(t, time.Minute)
		w, readers := f.attach(shop, 1), []*reader{f.subscribe(nameA), f.subscribe(reds)}
		f.leaveSpares(w, 1, 0, red("a", 1), red("b", 1), blue("c", 1))
		for _, r := range readers {
			r.Cancel()
		}
		if next := f.Sweep(); f.Totals() != (Counts{References: 2, Objects: 2}) || time.Until(next) != time.Minute {
			t.Errorf("within the grace the cache holds %+v, until %v", f.Totals(), next)
		}
		time.Sleep(time.Minute)
		f.Sweep()
		if f.Totals() != (Counts{}) || f.weight != 0 || f.SpareRoom("shop") != spareBudget || len(f.TakeChanges().Released) != 2 {
			t.Errorf("after it the cache holds %+v in %d bytes", f.Totals(), f.weight)
		}
		if w.Detach(); len(f.namespaces) != 1 {
			t.Errorf("%d namespaces are left", len(f.namespaces))
		}
	})
}

func TestVersionsThatCannotBeTrustedAreReported(t *testing.T) {
	f := setUp(t, 0)
	w := f.attach(shop, 5)
	_, backwards := w.Changed(red("a", 4))
	read := f.ReadReference(t.Context(), reds)
	defer read.Close()
	check := f.Check()
	must(read.Add(red("a", 9)))
	for name, c := range map[string][2]error{
		"an event behind the last":      {backwards, ErrUnordered},
		"a version that is no number":   {w.Bookmarked("abc"), ErrUnordered},
		"a list older than its items":   {read.Finish("8"), ErrUnordered},
		"a list older than the cache":   {read.Finish("4"), ErrWentBack},
		"a server behind the cache":     {check("4"), ErrWentBack},
		"a server overtaken while slow": {check("5"), nil},
	} {
		if !errors.Is(c[0], c[1]) {
			t.Errorf("%s: got %v, want %v", name, c[0], c[1])
		}
	}
}

func TestAnAdoptedSubscriptionIsWokenOnlyIfItsAnswerDiffers(t *testing.T) {
	f := setUp(t, 0)
	r := f.subscribe(nameA)
	for i, c := range []struct {
		err  error
		want source.ChangeType
	}{{failure.New(failure.UnknownKind, "one wording"), "UnknownKind"}, {failure.New(failure.UnknownKind, "another"), ""}, {nil, ""}} {
		next := New(Config{Resource: widgets, Err: c.err})
		if change, differs := next.Adopt(r.Subscription); differs != (c.want != "") || differs && change.Type != c.want || !f.Unused() {
			t.Errorf("move %d: got %q, %v, leaving %+v", i, change.Type, differs, f.Totals())
		}
		f.Cache = next
	}
	f.attach(shop, 1)
	f.fill(nameA, 1, red("a", 1))
	f.sees(r, "a@1", "Synced")
}

// A subscriber that is woken in the middle of a walk shows that the mutex was free.
type wakeFunc func()

func (w wakeFunc) Wake(source.Subscription, source.Change) { w() }

func TestAWalkOverManyReferencesLetsReadersIn(t *testing.T) {
	const references = 10 * stepsPerLock
	f := setUp(t, 0)
	var last []*Subscription
	failedAtFirstWake := -1
	for i := range references {
		last = append(last, f.Subscribe(source.Query{Namespace: "shop", Name: strconv.Itoa(i)}, wakeFunc(func() {
			if failedAtFirstWake < 0 {
				failedAtFirstWake = 0
				for _, s := range last {
					if errors.Is(s.Err(), failure.ErrUnavailable) {
						failedAtFirstWake++
					}
				}
			}
		})))
	}
	f.Fail(shop, true, &Failure{Reason: failure.Unavailable, Err: func(s kinds.Scope) error { return widgets.Unavailable(s, "down") }}, All)
	if failedAtFirstWake < 1 || failedAtFirstWake > stepsPerLock {
		t.Errorf("%d of %d references were gone through before the mutex was free", failedAtFirstWake, references)
	}
}

func TestChurnOverOneReferenceLeavesOneThingToSweep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := setUp(t, time.Minute)
		f.subscribe(nameA)
		for range 100 {
			time.Sleep(time.Second)
			f.subscribeTo(nameA, ".other").Cancel()
			if left := time.Until(f.Sweep()); left != time.Minute {
				t.Fatalf("the next sweep is due in %v, before the grace of the last reader ends", left)
			}
		}
		time.Sleep(time.Minute)
		if next := f.Sweep(); !next.IsZero() {
			t.Errorf("another sweep is due in %v", time.Until(next))
		}
	})
}

func TestAWriteConcernsANameThatIsServedInOneShapeAndHasFailedInAnother(t *testing.T) {
	f := setUp(t, 0)
	served, w := f.subscribe(nameA), f.attach(nameA, 1)
	f.fill(nameA, 1, red("a", 1))
	w.Detach()
	failed := f.subscribeTo(nameA, ".other")
	f.Fail(nameA, false, &Failure{Reason: failure.Unavailable, Err: func(s kinds.Scope) error { return widgets.Unavailable(s, "down") }}, OnlyUnserved)
	f.sees(served, "a@1", "Synced")
	f.sees(failed, "Unavailable", "Unavailable")
	if !f.concerns(&Unseen{Key: keyOf(nameA)}) {
		t.Error("the shape that is served would miss the write")
	}
}

func TestAWriteConcernsAFailedReferenceOnceItIsBeingReadAgain(t *testing.T) {
	for _, scope := range []kinds.Scope{nameA, reds} {
		f, write := setUp(t, 0), &Unseen{Key: keyOf(nameA), AnyLabels: true}
		f.subscribe(scope)
		f.Fail(scope, false, &Failure{Reason: failure.Unavailable, Err: func(s kinds.Scope) error { return widgets.Unavailable(s, "down") }}, All)
		if f.concerns(write) {
			t.Errorf("the write concerns %+v, whose next read will have it", scope)
		}
		read := f.ReadReference(t.Context(), scope)
		if !f.concerns(write) {
			t.Errorf("%+v would be served from a read that began before the write", scope)
		}
		read.Close()
	}
}
