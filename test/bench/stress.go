package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// The works of this file put the engine under strain, and have no peer.

func stressWork(name string, pods int, run func(*trial)) work {
	const answer = "done" // each fails by itself on a wrong one
	return work{
		name: name, group: "stress", seeds: []seed{podSeed(pods)}, want: func() string { return answer },
		contenders: []contender{{ours, func(t *trial) string { run(t); return answer }}},
	}
}

// await makes passes of an observer until it is no longer pending. Its loop must
// not have been started.
func (l *loop) await(t *trial, key types.NamespacedName, pass func(context.Context) error) {
	err := l.tracker.Observe(t.ctx, key, pass)
	for ; errors.Is(err, duck.ErrPending); err = l.tracker.Observe(t.ctx, key, pass) {
		for woken := (types.NamespacedName{}); woken != key; {
			woken, _ = l.queue.Get()
			l.queue.Done(woken)
		}
	}
	check(client.IgnoreNotFound(err))
}

func getGauge(key types.NamespacedName) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := tracker.Get[address](ctx, reference(gaugeCRD.GVK(), key))
		return err
	}
}

// listApp lists the pods that have the same labels as pod i. A tier makes it another
// selector for the same pods.
func listApp(namespace string, i int, tier bool) func(context.Context) error {
	ref := reference(podKind, types.NamespacedName{Namespace: namespace})
	ref.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app.kubernetes.io/name": appOf(i)}}
	if tier {
		ref.Selector.MatchLabels["tier"] = "backend"
	}
	return func(ctx context.Context) error {
		pods, err := tracker.List[placement](ctx, ref)
		if err == nil && (len(pods) == 0 || len(pods) > replicas) {
			err = fmt.Errorf("%s has %d pods", appOf(i), len(pods))
		}
		return err
	}
}

// restartWork has the API server stop for 4 seconds under thousands of watches.
func restartWork(pods, count int) work {
	w := stressWork("restart", pods, func(t *trial) {
		var failed, stamp atomic.Int64
		l := t.newLoop(duck.WithWidestScope(duck.ScopeName))
		l.start(t.ctx, keysOf(count, keyOf), func(ctx context.Context, key types.NamespacedName) (bool, error) {
			value, err := tracker.Field(ctx, reference(podKind, key), ".metadata.annotations.restarted")
			if text, ok := value.(string); ok {
				stamp.Store(must(strconv.ParseInt(text, 10, 64)))
			}
			if err != nil && !errors.Is(err, duck.ErrPending) && !errors.Is(err, tracker.ErrFieldMissing) {
				failed.Add(1)
			}
			return !errors.Is(err, duck.ErrPending), nil
		})()
		began := time.Now().UnixNano()
		t.ready()
		for stamp.Load() < began || !synced(l.factory) {
			time.Sleep(100 * time.Millisecond)
		}
		t.figures[elapsed], t.figures[failures] = time.Since(time.Unix(0, stamp.Load())).Seconds(), float64(failed.Load())
	})
	w.drive = func(t testenv.TB, c *cluster) {
		c.StopAPIServer(t)
		time.Sleep(4 * time.Second)
		c.StartAPIServer(t)
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"restarted":"%d"}}}`, time.Now().UnixNano())
		_, err := c.Kube.CoreV1().Pods(namespaceOf(0)).Patch(t.Context(), keyOf(0).Name, types.MergePatchType, patch, metav1.PatchOptions{})
		fatal(t, err)
	}
	return w
}

// blockingWork times cached reads, of the same kind and of another, while selectors
// come in such numbers that the watches widen to the cluster.
func blockingWork(pods int) work {
	return stressWork("blocking", pods, func(t *trial) {
		l, timed := t.newLoop(), []func(context.Context) error{getGauge(gaugeKey(0)), listApp(namespaceOf(0), 0, false)}
		for i, pass := range timed {
			l.await(t, gaugeKey(i), pass)
		}
		var done atomic.Bool
		go func() {
			defer done.Store(true)
			// Namespace by namespace, so that each is watched whole before the cluster is.
			for namespace := range namespaces {
				l.await(t, keyOf(namespace), func(ctx context.Context) (err error) {
					for i := namespace; i < pods; i += namespaces * replicas {
						err = errors.Join(err, listApp(namespaceOf(i), i, false)(ctx), listApp(namespaceOf(i), i, true)(ctx))
					}
					return err
				})
			}
			until(func() bool { return len(l.factory.Watches()) == len(timed) })
		}()
		for i := 0; !done.Load(); i++ {
			start := time.Now()
			check(client.IgnoreNotFound(l.tracker.Observe(t.ctx, gaugeKey(i%len(timed)), timed[i%len(timed)])))
			t.figures[slowest] = max(t.figures[slowest], time.Since(start).Seconds())
			time.Sleep(time.Millisecond)
		}
	})
}

// listGrowthWork compares a selector's List beside a tenth of the pods and beside all.
func listGrowthWork(pods int) work {
	return stressWork("list-growth", pods, func(t *trial) {
		l, one := t.newLoop(), listApp(tracker.AllNamespaces, 0, false)
		beside := func(cachedNamespaces int) float64 {
			l.await(t, keyOf(1), func(ctx context.Context) (errs error) {
				for i := range cachedNamespaces {
					_, err := tracker.List[placement](ctx, selectAll(podKind, namespaceOf(i)))
					errs = errors.Join(errs, err)
				}
				return errs
			})
			l.await(t, keyOf(0), one)
			return timeEach(pods, func(int) { check(l.tracker.Observe(t.ctx, keyOf(0), one)) })
		}
		few := beside(namespaces / 10)
		t.figures[growth] = beside(namespaces) / few
	})
}

// referenceGrowthWork compares a new reference, until it has its answer, beside
// references to few namespaces and to a hundred times as many.
func referenceGrowthWork(few int) work {
	return stressWork("reference-growth", 0, func(t *trial) {
		l, made := t.newLoop(), 0
		next := func() types.NamespacedName {
			made++
			return types.NamespacedName{Namespace: fmt.Sprint("namespace-", made), Name: "gauge"}
		}
		beside := func(count int) float64 {
			keys := keysOf(count-made, func(int) types.NamespacedName { return next() })
			for _, key := range keys {
				_ = l.tracker.Observe(t.ctx, key, getGauge(key))
			}
			for range keys { // each is woken once
				woken, _ := l.queue.Get()
				l.queue.Done(woken)
			}
			return timeEach(min(few, 300), func(int) {
				key := next()
				l.await(t, key, getGauge(key))
			})
		}
		defer t.startProfile("")()
		small := beside(few)
		t.figures[growth] = beside(100*few) / small
	})
}

const tenantUser = "tenant"

// allowTenant lets tenantUser read gauges in their namespace, and nothing else.
func (c *cluster) allowTenant(t testenv.TB) {
	meta := metav1.ObjectMeta{Name: tenantUser}
	_, err := c.Kube.RbacV1().Roles(gaugeNamespace).Create(t.Context(),
		&rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{testenv.Rule(gaugeCRD.Resource())}}, metav1.CreateOptions{})
	fatal(t, err)
	_, err = c.Kube.RbacV1().RoleBindings(gaugeNamespace).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: tenantUser}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: tenantUser}},
	}, metav1.CreateOptions{})
	fatal(t, err)
}

// noisyWork times one tenant's first read while another's forbidden references are
// being tried.
func noisyWork(paths, forbidden int) work {
	return stressWork("noisy", 0, func(t *trial) {
		t.config.Impersonate.UserName = tenantUser
		l := t.newLoop()
		noisy := func(name string, count int, read func(context.Context, int) error) {
			_ = l.tracker.Observe(t.ctx, types.NamespacedName{Namespace: "noisy", Name: name}, func(ctx context.Context) error {
				for i := range count {
					if err := read(ctx, i); err == nil || apierrors.IsNotFound(err) {
						check(fmt.Errorf("the noisy tenant read reference %d of its %s", i, name))
					}
				}
				return nil
			})
		}
		noisy("paths", paths, func(ctx context.Context, i int) error {
			_, err := tracker.Field(ctx, reference(widgetCRD.GVK(), keyOf(0)), fmt.Sprint(".spec.key", i))
			return err
		})
		noisy("namespaces", forbidden, func(ctx context.Context, i int) error {
			return getGauge(types.NamespacedName{Namespace: fmt.Sprint("namespace-", i), Name: "gauge"})(ctx)
		})
		until(func() bool { return t.traffic.requests.Load() > int64(forbidden/10) })
		start := time.Now()
		l.await(t, gaugeKey(0), getGauge(gaugeKey(0)))
		t.figures[elapsed] = time.Since(start).Seconds()
	})
}
