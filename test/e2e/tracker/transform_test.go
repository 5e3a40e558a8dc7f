package tracker_test

import (
	"fmt"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

type shrunkWidget struct {
	metav1.ObjectMeta
	value string
}

func shrinkWidget(u *unstructured.Unstructured) (*shrunkWidget, error) {
	return &shrunkWidget{ObjectMeta: metav1.ObjectMeta{Namespace: u.GetNamespace(), Name: u.GetName()}, value: valueOf(u)}, nil
}

func TestTransformKeepsTheStreamingSyncThatANaiveOneLoses(t *testing.T) {
	needsStreaming(t)
	w := newWidgets(t)
	naive := func(object any) (any, error) {
		u, ok := object.(*unstructured.Unstructured)
		if !ok {
			return nil, fmt.Errorf("unexpected %T", object)
		}
		return shrinkWidget(u)
	}
	for _, test := range []struct {
		name      string
		transform cache.TransformFunc
		lists     int
	}{
		{"typed", duck.Transform(shrinkWidget), 0},
		{"naive", naive, 1},
	} {
		t.Run(test.name, func(t *testing.T) {
			w.set("a", "1")
			p := env.Proxy(t)
			client, err := dynamic.NewForConfig(p.Config(env.Config()))
			check(t, err)
			informer := dynamicinformer.NewFilteredDynamicInformer(client, w.GVR(), w.namespace, 0, nil, nil).Informer()
			check(t, informer.SetTransform(test.transform))
			var running sync.WaitGroup
			running.Go(func() { informer.RunWithContext(t.Context()) })
			t.Cleanup(running.Wait)

			holds := func(want string) {
				testenv.Eventually(t, func() error {
					object, _, _ := informer.GetStore().GetByKey(w.namespace + "/a")
					if shrunk, ok := object.(*shrunkWidget); ok {
						return equal("the value", shrunk.value, want)
					}
					return fmt.Errorf("the informer holds %v", object)
				})
			}
			holds("1")
			w.set("a", "2")
			holds("2")
			check(t, equal("streaming requests", len(p.Requests(proxy.Streaming)), 1))
			check(t, equal("LIST requests", len(p.Requests(proxy.List)), test.lists))
		})
	}
}
