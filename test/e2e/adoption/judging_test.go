package adoption_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// inPass runs read in a pass on the factory of a manager that has started, and returns the
// context of that pass, which has then ended.
func (o *operator) inPass(namespace string, read func(context.Context), options ...tracker.Option) (ended context.Context) {
	factory, err := duck.GetInformerFactory(o.runnableContext())
	must(o.t, err)
	passes := tracker.New(duck.WithInformerFactory(o.t.Context(), factory), func(types.NamespacedName) {}, options...)
	must(o.t, passes.Observe(o.t.Context(), types.NamespacedName{Namespace: namespace, Name: "site"}, func(ctx context.Context) error {
		ended = ctx
		read(ctx)
		return nil
	}))
	return ended
}

// oversizedSelector matches everything, and is too long to be watched.
func oversizedSelector(t *testing.T) client.ListOption {
	var values []string
	for i := range 1100 {
		values = append(values, fmt.Sprintf("%063d", i))
	}
	requirement, err := labels.NewRequirement("unused", selection.NotIn, values)
	must(t, err)
	return client.MatchingLabelsSelector{Selector: labels.NewSelector().Add(*requirement)}
}

func TestNoReadOfTheManagersClientGetsRoundAPolicy(t *testing.T) {
	t.Parallel()
	home, victim := env.Namespace(t), env.Namespace(t)
	putSecret(t, home, "db", "ours", nil)
	putSecret(t, victim, "db", "theirs", nil)
	quota, err := env.Kube.CoreV1().ResourceQuotas(victim).Create(t.Context(), &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "db"}}, metav1.CreateOptions{})
	must(t, err)
	policies := map[string]tracker.Option{
		"own namespace": tracker.WithOwnNamespaceOnly(),
		"grants":        sitesNeedGrants,
		"policy": tracker.WithPolicy(func(r tracker.Request) error {
			if r.Namespace == victim || r.Namespace == tracker.AllNamespaces {
				return errors.New("off limits")
			}
			return nil
		}),
	}
	named, oversized := client.MatchingFields{"metadata.name": "db"}, oversizedSelector(t)

	for _, setting := range []string{"on demand", "informer", "DisableFor"} {
		options, through := confinedTo(), env.Proxy(t)
		if setting == "DisableFor" {
			options.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&corev1.Secret{}}}
		}
		o := newManaged(t, through.Config(env.Config()), options)
		if setting == "informer" {
			must(t, o.GetFieldIndexer().IndexField(t.Context(), &corev1.Secret{}, "metadata.name", func(o client.Object) []string { return []string{o.GetName()} }))
		}
		c := o.started()
		for name, policy := range policies {
			t.Run(setting+", "+name, func(t *testing.T) {
				check := func(ctx context.Context) {
					for _, reader := range []client.Reader{c, o.GetCache()} {
						for object, list := range secretForms() {
							for _, key := range []client.ObjectKey{{Name: victim + "/db"}, {Namespace: home, Name: "../db"}, {Namespace: victim + "/", Name: "db"}} {
								if err := reader.Get(ctx, key, object); !apierrors.IsNotFound(err) {
									t.Errorf("%T read a %T named %#v: %v", reader, object, key, err)
								}
							}
							if err := reader.Get(ctx, client.ObjectKey{Namespace: victim, Name: "db"}, object); !errors.Is(err, duck.ErrRefused) {
								t.Errorf("%T read a %T of another namespace: %v", reader, object, err)
							}
							for _, selector := range []client.ListOption{named, oversized} {
								if err := reader.List(ctx, list, client.InNamespace("__all_namespaces"), selector); err != nil || meta.LenList(list) > 0 {
									t.Errorf("%T gave %d in a %T of an invalid namespace, by %T: %v", reader, meta.LenList(list), list, selector, err)
								}
								for _, namespace := range []client.InNamespace{client.InNamespace(victim), ""} {
									if err := reader.List(ctx, list, namespace, selector); !errors.Is(err, duck.ErrRefused) {
										t.Errorf("%T read a %T in namespace %q, by %T: %v", reader, list, namespace, selector, err)
									}
								}
							}
						}
					}
					if err := c.SubResource("status").Get(ctx, quota, &corev1.ResourceQuota{}); !errors.Is(err, duck.ErrRefused) {
						t.Errorf("the read of a subresource gave %v", err)
					}
					must(t, c.Get(ctx, client.ObjectKey{Namespace: home, Name: "db"}, &corev1.Secret{}))
				}
				check(o.inPass(home, check, policy))
			})
		}
		if made := through.Requests(func(r proxy.Request) bool {
			return r.Resource != "referencegrants" && r.Namespace != "" && r.Namespace != home
		}); len(made) > 0 {
			t.Errorf("%s: refused reads made %d requests, such as %.200s", setting, len(made), made[0])
		}
	}
}

func TestALiveListWithAnOversizedSelectorStillWakes(t *testing.T) {
	t.Parallel()
	namespace := env.Namespace(t)
	options := confinedTo(namespace)
	options.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&corev1.Secret{}}}
	putSecret(t, namespace, "db", "1", nil)
	o := newManaged(t, env.Config(), options).withParent(namespace)
	_, seen := o.reading(o.secretLister(oversizedSelector(t)))
	o.start()
	becomes(t, "what the pass read", "1", seen)
	putSecret(t, namespace, "db", "2", nil)
	becomes(t, "what the pass read", "2", seen)
}
