package cache

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

func (f fixture) readSpares(under *Watch) *Read {
	return f.ReadAll(f.t.Context(), Bulk{Namespace: "shop", SparesUnder: under})
}

// keep gives a bulk read objects as the server would send them, with so many bytes of padding.
func (f fixture) keep(read *Read, padding int, objects ...object) {
	for _, o := range objects {
		text := fmt.Appendf(nil, `{"metadata":{"namespace":"shop","name":%q,"uid":"u","resourceVersion":"%d","labels":{"color":%q}},"value":%[2]d,"padding":"%[4]s"}`,
			o.name, o.version, o.color, strings.Repeat("x", padding))
		must(0, shape.NewDecoder(shape.JSON, widgets.GroupVersionKind()).Object(text, func(raw *shape.Raw) error {
			_, err := read.Add(raw)
			read.Keep(raw)
			return err
		}))
	}
}

func (f fixture) leaveSpares(under *Watch, version, padding int, objects ...object) {
	read := f.readSpares(under)
	f.keep(read, padding, objects...)
	f.finish(read, version)
}

// sparesGive checks what a new reference gets with no request.
func (f fixture) sparesGive(scope kinds.Scope, answer string) *reader {
	f.t.Helper()
	r := f.subscribe(scope)
	if filled := f.FillFromSpares(f.t.Context(), scope); filled == (answer == "Pending") {
		f.t.Fatalf("the spare entries filled %+v: %v", scope, filled)
	}
	r.wakes = nil
	f.sees(r, answer, "")
	return r
}

func TestSpareEntriesFillAlthoughTheCacheHasSeenALaterVersion(t *testing.T) {
	f := setUp(t, time.Minute)
	w := f.attach(shop, 1)
	f.leaveSpares(w, 3, 0, red("a", 1), red("b", 2), blue("c", 3))
	f.fill(kinds.Scope{Namespace: "shop", Name: "z"}, 9)
	named, selecting := f.sparesGive(nameA, "a@1"), f.sparesGive(reds, "a@1 b@2")
	must(w.Changed(red("a", 4)))
	f.sees(named, "a@4", "Updated")
	f.sees(selecting, "a@4 b@2", "Updated")
}

func TestAChangeThatOvertakesABulkReadIsNotUndoneByIt(t *testing.T) {
	f := setUp(t, time.Minute)
	w := f.attach(shop, 3)
	read := f.readSpares(w)
	f.sparesGive(kinds.Scope{Namespace: "shop", Selector: "color=green"}, "Pending")
	must(w.Deleted(red("b", 4)))
	must(w.Changed(announced(blue("a", 5))))
	f.keep(read, 0, red("a", 1), red("b", 2), red("c", 3))
	f.finish(read, 3)
	f.sparesGive(nameA, "Pending")
	f.sparesGive(reds, "c@3")
}

func TestSpareEntriesFillNothingUnderAWatchThatIsAheadOfTheirs(t *testing.T) {
	for _, scope := range []kinds.Scope{nameA, reds} {
		f := setUp(t, time.Minute)
		f.leaveSpares(f.attach(shop, 1), 1, 0, red("a", 1))
		must(f.Attach(kinds.Scope{}, true, "5"))
		f.sparesGive(scope, "Pending")
	}
}

func TestASpareEntryIsNoOlderThanWhatASelectorHasShown(t *testing.T) {
	f := setUp(t, time.Minute)
	f.leaveSpares(f.attach(shop, 1), 1, 0, red("a", 1))
	selecting := f.sparesGive(reds, "a@1")
	f.fill(reds, 5)
	f.sees(selecting, "", "Removed")
	f.sparesGive(nameA, "Pending")
}

func TestSpareEntriesKeepToTheirBudgetAndToReadsThatFinish(t *testing.T) {
	f := setUp(t, time.Minute)
	w := f.attach(shop, 1)
	var large []object
	for i := range spareBudget >> 20 {
		large = append(large, red(strconv.Itoa(i), 1))
	}
	abandoned := f.readSpares(w)
	f.keep(abandoned, 0, red("a", 1))
	abandoned.Close()
	if f.weight != 0 {
		t.Errorf("an abandoned read has left %d bytes", f.weight)
	}
	if f.leaveSpares(w, 1, 1<<20, large...); f.weight != 0 {
		t.Errorf("a read past the budget has left %d bytes", f.weight)
	}
	f.sparesGive(reds, "Pending")
}

func TestManySpareEntriesAreCompressed(t *testing.T) {
	f := setUp(t, time.Minute)
	var large []object
	for i := range 3 * plainSpares >> 20 {
		large = append(large, blue(strconv.Itoa(i), 1))
	}
	if f.leaveSpares(f.attach(shop, 1), 1, 1<<20, append(large, red("a", 1))...); f.weight > plainSpares {
		t.Errorf("they take %d bytes", f.weight)
	}
	f.sparesGive(nameA, "a@1")
}

func TestSpareEntriesFillNoSelectorUntilTheirWatchHasBroughtAnOwnWrite(t *testing.T) {
	f := setUp(t, time.Minute)
	w := f.attach(shop, 1)
	f.leaveSpares(w, 1, 0, blue("a", 1), red("b", 1))
	must(0, f.Wrote(blue("a", 3))) // the watch has yet to say that it was red at 2
	selecting := f.sparesGive(reds, "Pending")
	must(w.Changed(blue("a", 3)))
	f.FillFromSpares(t.Context(), reds)
	f.sees(selecting, "b@1", "Synced")
}

func TestSpareEntriesGoWithAWriteThatMayHaveChangedAnyOfThem(t *testing.T) {
	f := setUp(t, time.Minute)
	w, unseen := f.attach(shop, 1), &Unseen{Key: keyOf(shop)}
	f.leaveSpares(w, 1, 0, red("a", 1))
	f.Expect(unseen)
	f.leaveSpares(w, 1, 0, red("a", 1))
	must(0, f.Confirm(unseen.Key, writes.State{Version: "2"}))
	f.Seen(unseen)
	f.sparesGive(nameA, "Pending")
}
