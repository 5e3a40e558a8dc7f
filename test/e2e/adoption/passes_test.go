package adoption_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

func (o objects) empty() *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(o.crd.GVK())
	return object
}

func (o objects) emptyList() *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(o.crd.GVK().GroupVersion().WithKind(o.crd.Kind + "List"))
	return list
}

// informOf gives a kind an informer.
func (o *operator) informOf(example client.Object) {
	o.t.Helper()
	_, err := o.GetCache().GetInformer(o.t.Context(), example)
	must(o.t, err)
}

// withAndWithoutAnInformer runs a test in both ways, in parallel.
func withAndWithoutAnInformer(t *testing.T, test func(t *testing.T, informer bool)) {
	t.Parallel()
	for name, informer := range map[string]bool{"informer": true, "on demand": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, informer)
		})
	}
}

// A passLog holds what each pass of each object saw.
type passLog struct {
	mu   sync.Mutex
	seen map[string][]string
}

func (l *passLog) add(name, seen string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.seen == nil {
		l.seen = map[string][]string{}
	}
	l.seen[name] = append(l.seen[name], seen)
}

func (l *passLog) of(name string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.seen[name])
}

func (l *passLog) lastBecomes(t *testing.T, name, want string) {
	t.Helper()
	becomes(t, "what the last pass of "+name+" saw", want, func() string {
		seen := append([]string{"no pass"}, l.of(name)...)
		return seen[len(seen)-1]
	})
}

// parentAndSecret describes the reconciled object, and then the Secret that all share.
func (o *operator) parentAndSecret(ctx context.Context, req ctrl.Request) (string, error) {
	value, err := o.secretReader()(ctx)
	if err != nil {
		return "", err
	}
	if err := o.GetCache().Get(ctx, req.NamespacedName, o.parents.empty()); apierrors.IsNotFound(err) {
		return "gone " + value, nil
	} else if err != nil {
		return "", err
	}
	return "there " + value, nil
}

func TestTheLastPassOfADeletedObjectLeavesNoSubscription(t *testing.T) {
	withAndWithoutAnInformer(t, func(t *testing.T, informer bool) {
		namespace := env.Namespace(t)
		o := newManaged(t, env.Config(), confinedTo(namespace)).withParent(namespace)
		if informer {
			o.informOf(&corev1.Secret{})
		}
		putSecret(t, namespace, "wanted", "1", nil)
		var doomed []string
		for i := range 20 {
			doomed = append(doomed, "doomed"+strconv.Itoa(i))
			o.parents.create(doomed[i], `"spec": {}`)
		}
		var log passLog
		adapter := o.control(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			seen, err := o.parentAndSecret(ctx, req)
			log.add(req.Name, seen)
			return ctrl.Result{}, err
		})
		o.start()
		for _, name := range doomed {
			log.lastBecomes(t, name, "there 1")
			o.parents.delete(name)
			log.lastBecomes(t, name, "gone 1")
		}
		becomes(t, "the number of observers", 1, func() int { return len(adapter.Tracker().Observers()) })

		// The one worker has taken every wake of the first change before it sees the second.
		for _, value := range []string{"2", "3"} {
			putSecret(t, namespace, "wanted", value, nil)
			log.lastBecomes(t, "parent", "there "+value)
		}
		for _, name := range doomed {
			log.lastBecomes(t, name, "gone 1")
		}
	})
}

func TestAnObjectThatIsCreatedAgainDuringItsLastPassKeepsItsSubscriptions(t *testing.T) {
	t.Parallel()
	namespace := env.Namespace(t)
	o := newManaged(t, env.Config(), confinedTo(namespace)).withParent(namespace)
	putSecret(t, namespace, "wanted", "0", nil)
	var log passLog
	var creations atomic.Int32
	resume := make(chan struct{})
	o.control(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		seen, err := o.parentAndSecret(ctx, req)
		if log.add(req.Name, seen); seen == "gone 0" {
			select {
			case <-resume:
			case <-ctx.Done():
			}
		}
		return ctrl.Result{}, err
	}, predicate.Funcs{CreateFunc: func(event.CreateEvent) bool { return creations.Add(1) > 0 }})
	o.start()
	log.lastBecomes(t, "parent", "there 0")
	o.parents.delete("parent")
	log.lastBecomes(t, "parent", "gone 0")
	o.parents.create("parent", `"spec": {}`)
	becomes(t, "the number of creations", 2, creations.Load)
	close(resume)

	// After the first round nothing holds a pass, so the two events race with it.
	for i := range 10 {
		log.lastBecomes(t, "parent", "there "+strconv.Itoa(i))
		putSecret(t, namespace, "wanted", strconv.Itoa(i+1), nil)
		log.lastBecomes(t, "parent", "there "+strconv.Itoa(i+1))
		o.parents.delete("parent")
		o.parents.create("parent", `"spec": {}`)
		becomes(t, "the number of creations", int32(i+3), creations.Load)
	}
}

func TestAListOfTheReconciledKindLeavesTheObjectsOwnChangesToThePredicates(t *testing.T) {
	t.Parallel()
	for name, cached := range map[string]bool{"from the cache": true, "from the server": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			namespace := env.Namespace(t)
			options := confinedTo(namespace)
			options.Client.Cache = &client.CacheOptions{Unstructured: cached}
			o := newManaged(t, env.Config(), options)
			o.parents = objects{t, env.Dynamic, env.InstallCRD(t, testenv.CRD{Kind: "Parent", Status: true}), namespace}
			o.parents.create("parent", `"spec": {}`)
			var log passLog
			var statusEvents atomic.Int32
			counting := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
				if e.ObjectOld.GetGeneration() == e.ObjectNew.GetGeneration() {
					statusEvents.Add(1)
				}
				return true
			}}
			o.control(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
				if req.Name != "parent" {
					return ctrl.Result{}, nil
				}
				all, parent := o.parents.emptyList(), o.parents.empty()
				if err := o.GetClient().List(ctx, all, client.InNamespace(req.Namespace)); err != nil {
					return ctrl.Result{}, err
				}
				log.add(req.Name, strconv.Itoa(len(all.Items)))
				parent.SetNamespace(req.Namespace)
				parent.SetName(req.Name)
				return ctrl.Result{}, o.GetClient().Status().Patch(ctx, parent, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"status": {"passes": %d}}`, len(log.of(req.Name)))))
			}, counting, predicate.GenerationChangedPredicate{})
			o.start()

			var want []string
			passes := func(listed int) {
				t.Helper()
				want = append(want, strconv.Itoa(listed))
				becomes(t, "the last status has reached the predicates", true, func() bool { return int(statusEvents.Load()) >= len(want) })
				if got := log.of("parent"); !slices.Equal(got, want) {
					t.Fatalf("the passes listed %v objects, want %v", got, want)
				}
			}
			passes(1)
			for i := range 5 {
				o.parents.create("other", `"spec": {}`)
				passes(2)
				o.parents.patch("parent", fmt.Sprintf(`"spec": {"change": %d}`, i))
				passes(2)
				o.parents.delete("other")
				passes(1)
			}
		})
	}
}

// An interruptingSelector calls a function whenever it is looked at.
type interruptingSelector struct {
	labels.Selector
	interrupt func()
}

func (s interruptingSelector) Requirements() (labels.Requirements, bool) {
	s.interrupt()
	return s.Selector.Requirements()
}

func (s interruptingSelector) Matches(set labels.Labels) bool {
	s.interrupt()
	return s.Selector.Matches(set)
}

func TestRemovingAnInformerLosesNoWake(t *testing.T) {
	t.Parallel()
	for _, moment := range []string{"during the read", "after the read", "after the pass", "while the informer is behind"} {
		t.Run(moment, func(t *testing.T) {
			t.Parallel()
			var lag testenv.Lag
			namespace, wanted := env.Namespace(t), labels.Set{"wanted": ""}
			o := newManaged(t, lag.Config(env.Config(), "secrets"), confinedTo(namespace)).withParent(namespace)
			o.informOf(&corev1.Secret{})
			putSecret(t, namespace, "wanted", "1", wanted)

			removed := make(chan error, 1)
			remove := sync.OnceFunc(func() {
				done := make(chan struct{})
				go func() {
					defer close(done)
					removed <- o.GetCache().RemoveInformer(t.Context(), &corev1.Secret{})
				}()
				select {
				case <-done:
				case <-time.After(time.Second): // the removal may wait for the read that it interrupts
				}
			})
			selector := wanted.AsSelector()
			if moment == "during the read" {
				selector = interruptingSelector{selector, remove}
			}
			_, seen := o.reading(func(ctx context.Context) (string, error) {
				if moment == "after the read" {
					defer remove()
				}
				return o.secretLister(&client.ListOptions{LabelSelector: selector})(ctx)
			})
			o.start()
			becomes(t, "the read", "1", seen)

			if moment == "while the informer is behind" {
				release := lag.Hold()
				putSecret(t, namespace, "wanted", "missed", wanted)
				remove()
				release()
				becomes(t, "the read", "missed", seen)
			}
			remove()
			must(t, <-removed)
			for _, value := range []string{"2", "3"} {
				putSecret(t, namespace, "wanted", value, wanted)
				becomes(t, "the read", value, seen)
			}
		})
	}
}

func TestAPassWhoseReadCannotSubscribeRunsAgain(t *testing.T) {
	t.Parallel()
	for name, uncached := range map[string][]client.Object{"cached": nil, "DisableFor": {&corev1.Secret{}}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			id, namespace := env.Identity(t), env.Namespace(t)
			options := confinedTo(namespace)
			options.Client.Cache = &client.CacheOptions{DisableFor: uncached}
			o := newManaged(t, id.Config(), options).withParent(namespace)
			id.Grant(t, namespace, testenv.Rule(o.parents.crd.Resource()), testenv.Rule(corev1.Resource("secrets"), "get", "list"))
			putSecret(t, namespace, "wanted", "1", nil)
			_, seen := o.reading(o.secretReader())
			o.start()
			becomes(t, "the read", "1", seen)
			putSecret(t, namespace, "wanted", "2", nil)
			becomes(t, "the read", "2", seen)
		})
	}
}
