package adoption_test

import (
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
)

func TestManyFirstReadsOneAtATimeTakeFewRequests(t *testing.T) {
	t.Parallel()
	const count = 600
	namespace := env.Namespace(t)
	var writers errgroup.Group
	writers.SetLimit(8)
	for i := range count {
		name := strconv.Itoa(i)
		writers.Go(func() error {
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"id": name}}, StringData: map[string]string{"key": name}}
			_, err := env.Kube.CoreV1().Secrets(namespace).Create(t.Context(), secret, metav1.CreateOptions{})
			return err
		})
	}
	must(t, writers.Wait())

	byName := func(t *testing.T, c client.Client, name string) string {
		var secret corev1.Secret
		must(t, c.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, &secret))
		return string(secret.Data["key"])
	}
	bySelector := func(t *testing.T, c client.Client, name string) (values string) {
		var list corev1.SecretList
		must(t, c.List(t.Context(), &list, client.InNamespace(namespace), client.MatchingLabels{"id": name}))
		for _, secret := range list.Items {
			values += string(secret.Data["key"])
		}
		return values
	}
	// readAll reads so many one after another, and returns the requests for Secrets.
	readAll := func(t *testing.T, selector labels.Selector, reads int, read func(*testing.T, client.Client, string) string) (client.Client, []proxy.Request) {
		p, options := env.Proxy(t), confinedTo(namespace)
		options.Cache.DefaultLabelSelector = selector
		c := newManaged(t, p.Config(env.Config()), options).started()
		for i := range reads {
			if got := read(t, c, strconv.Itoa(i)); got != strconv.Itoa(i) {
				t.Fatalf("read %d gave %q", i, got)
			}
		}
		return c, p.Requests(proxy.Resource("secrets"))
	}

	for how, read := range map[string]func(*testing.T, client.Client, string) string{"by name": byName, "by selector": bySelector} {
		t.Run(how, func(t *testing.T) {
			c, requests := readAll(t, nil, count-1, read)
			if t.Logf("%d requests", len(requests)); len(requests) > count/10 {
				t.Errorf("%d first reads took %d requests", count-1, len(requests))
			}
			last := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: strconv.Itoa(count - 1)}}
			must(t, c.Patch(t.Context(), last, client.RawPatch("application/merge-patch+json", []byte(`{"stringData":{"key":"`+how+`"}}`))))
			if got := read(t, c, last.Name); got != how {
				t.Errorf("the first read after an own write gave %q", got)
			}
		})
	}
	t.Run("but never of Secrets that the cache's options leave out", func(t *testing.T) {
		selector, err := labels.Parse("id")
		must(t, err)
		_, requests := readAll(t, selector, 60, byName)
		for _, r := range requests {
			if r.Name == "" && !strings.Contains(r.Accept, "as=PartialObjectMetadata") {
				t.Errorf("%v asks for whole Secrets that nothing references", r)
			}
		}
	})
}
