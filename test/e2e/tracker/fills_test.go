package tracker_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func createAll(t *testing.T, count int, create func(metav1.ObjectMeta) error) {
	t.Helper()
	var writers errgroup.Group
	writers.SetLimit(8)
	for i := range count {
		writers.Go(func() error { return create(metav1.ObjectMeta{Name: nth(i)}) })
	}
	check(t, writers.Wait())
}

func getSecret(name string) read {
	return func(ctx context.Context) (string, error) {
		secret, err := tracker.Get[corev1.Secret](ctx, tracker.Reference{APIVersion: "v1", Kind: "Secret", Name: name})
		if err != nil {
			return "", err
		}
		return string(secret.Data["key"]), nil
	}
}

func TestTheDataOfASecretThatNothingReferencesIsNeverAskedFor(t *testing.T) {
	t.Parallel()
	const wanted = 60 // of any other kind, these would be read in bulk
	namespace, r := env.Namespace(t), newRig(t, env.Config())
	secrets := env.Kube.CoreV1().Secrets(namespace)
	createAll(t, wanted+1, func(meta metav1.ObjectMeta) error {
		_, err := secrets.Create(t.Context(), &corev1.Secret{ObjectMeta: meta, StringData: map[string]string{"key": "0"}}, metav1.CreateOptions{})
		return err
	})
	var observers []*observer
	for i := range wanted {
		observers = append(observers, r.observe(namespace, getSecret(nth(i))))
	}
	allSee(observers, "0")
	r.watches(map[string]int{"namespace": 1})

	// Of any other kind, these would make the watch carry whole objects.
	for i, o := range observers {
		_, err := secrets.Patch(t.Context(), nth(i), types.MergePatchType, []byte(`{"stringData":{"key":"1"}}`), metav1.PatchOptions{})
		check(t, err)
		o.sees("1").wokenSinceMark(1)
	}
	check(t, equal("cached objects", r.cached(), wanted))
	for _, request := range r.proxy.Requests(proxy.Resource("secrets")) {
		metadata := strings.Contains(request.Accept, "as=PartialObjectMetadata")
		if !metadata && (request.Name == "" || request.Name == nth(wanted) || !strings.HasPrefix(request.Accept, runtime.ContentTypeProtobuf)) {
			t.Errorf("%v accepts %s, want metadata, or protobuf of a referenced name", request, request.Accept)
		}
	}

	// A path cannot be read from protobuf, and joins the same entry all the same.
	r.observe(namespace, field(tracker.Reference{APIVersion: "v1", Kind: "Secret", Name: nth(0)}, ".data.key")).sees("MQ==")
	observers[0].wokenSinceMark(1)
}

func TestANamespaceThatIsWantedByNameIsReadInBulk(t *testing.T) {
	t.Parallel()
	const count = 600
	namespace, r := env.Namespace(t), newRig(t, env.Config())
	createAll(t, count, func(meta metav1.ObjectMeta) error {
		_, err := env.Kube.CoreV1().ConfigMaps(namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"key": meta.Name}}, metav1.CreateOptions{})
		return err
	})
	r.observe(namespace, func(ctx context.Context) (string, error) {
		right := 0
		for i := range count + 1 {
			got, err := tracker.Get[corev1.ConfigMap](ctx, tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Name: nth(i)})
			if err == nil && got.Data["key"] == nth(i) || i == count && tracker.Reason(err) == "NotFound" {
				right++
			}
		}
		return strconv.Itoa(right), nil
	}).sees(strconv.Itoa(count + 1))
	// A starved machine may start some narrow watches before the pass is over.
	check(t, atMost("LIST requests", len(r.proxy.Requests(proxy.List)), count/10))
}

func TestHundredsOfPathsOnOneObjectShareOneWatch(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config())
	spec := object{}
	for i := range 400 {
		spec[nth(i)] = "1"
	}
	w.write("a", object{"spec": spec})
	var observers []*observer
	for i := range len(spec) {
		observers = append(observers, r.observe(w.namespace, field(w.ref("a"), ".spec."+nth(i))))
	}
	allSee(observers, "1")
	r.watches(map[string]int{"name": 1})
	serverWatches(t, w.CRD, 1)

	w.write("a", object{"spec": object{nth(7): "2"}})
	observers[7].sees("2").wokenSinceMark(1)
	observers[8].wokenSinceMark(0)
}

func TestARoleWithWatchAloneServesManyNamesAndNewShapes(t *testing.T) {
	needsStreaming(t)
	w, id := newWidgets(t), env.Identity(t)
	id.Grant(t, w.namespace, testenv.Rule(w.Resource(), "watch"))
	r := newRig(t, id.Config())
	crowd := r.crowd(w, 0, manyNames)
	allSee(crowd, "1")
	late := r.follow("field", w, nth(0), "1")
	w.set(nth(0), "2")
	for _, o := range []*observer{crowd[0], late} {
		o.sees("2").wokenSinceMark(1)
		o.failedOnlyFor()
	}
}

func TestADeletedServiceAccountIsARevocation(t *testing.T) {
	t.Parallel()
	w, name := newWidgets(t), env.Name("doomed")
	id := env.ServiceAccount(t, w.namespace, name)
	id.Grant(t, w.namespace, testenv.Rule(w.Resource()))
	w.set("a", "1")
	r := newRig(t, id.Config(), duck.WithAccessRecheck(recheck), duck.WithStalenessBound(time.Hour))
	o := r.follow("struct", w, "a", "1")
	check(t, env.Kube.CoreV1().ServiceAccounts(w.namespace).Delete(t.Context(), name, metav1.DeleteOptions{}))
	o.fails("Forbidden", "credentials")
	check(t, equal("cached objects", r.cached(), 0))
}

func TestWithWaitAChainOfReferencesTakesOnePass(t *testing.T) {
	t.Parallel()
	const observers, depth = 100, 3
	w := newWidgets(t)
	link := func(chain, step int) string { return fmt.Sprintf("c%d-%d", chain, step) }
	for chain := range observers {
		for step := range depth {
			w.set(link(chain, step), link(chain, step+1))
		}
	}
	for wait, want := range map[time.Duration]int{0: depth + 1, time.Minute: 1} {
		// With no grace there are no spare entries, which could save a pass by themselves.
		r := newRigWith(t, env.Config(), []duck.Option{duck.WithIdleGrace(0)}, []tracker.Option{tracker.WithWait(wait)})
		var all []*observer
		for chain := range observers {
			all = append(all, r.observe(w.namespace, func(ctx context.Context) (name string, err error) {
				name = link(chain, 0)
				for step := 0; step < depth && err == nil; step++ {
					name, err = get(w.ref(name))(ctx)
				}
				return name, err
			}))
		}
		var passes []int
		for chain, o := range all {
			o.sees(link(chain, depth))
			o.mu.Lock()
			passes = append(passes, o.passes)
			o.mu.Unlock()
		}
		check(t, equal(fmt.Sprint("the most passes with a wait of ", wait), slices.Max(passes), want))
	}
}

func TestARestoredEtcdShowsItsStateAndLaterWrites(t *testing.T) {
	defer func(shared *testenv.Env) { env = shared }(env) // no other test is running
	env = testenv.New(t)
	w := newWidgets(t)
	for i := range manyNames {
		w.set(nth(i), "backed up")
	}
	restore := env.BackUpEtcd(t)
	served := func() {
		testenv.Eventually(t, func() error { // CRDs are served a moment after the server is ready
			_, err := w.client().Get(t.Context(), nth(0), metav1.GetOptions{})
			return err
		})
	}
	served()

	// One has a watch by name, and the other a watch of the namespace.
	var observers []*observer
	for _, names := range []int{1, manyNames} {
		r := startRig(t, zap.NewNop(), env.Config(), nil, nil)
		defer r.stop()
		for i := range slices.Backward(make([]struct{}, names)) {
			o := r.observe(w.namespace, get(w.ref(nth(i)))).sees("backed up")
			if i == 0 {
				observers = append(observers, o)
			}
		}
	}
	for i := range 200 {
		w.set(nth(0), strconv.Itoa(i))
	}
	allSee(observers, "199")

	restore()
	contact := time.Now()
	allSee(observers, "backed up")
	promptly(t, "showing the restored state", contact, noticeTime+slack)
	served()
	w.set(nth(0), "later")
	allSee(observers, "later")
}
