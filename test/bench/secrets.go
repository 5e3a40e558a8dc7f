package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// The sizes of Secrets' data: credentials, a large Helm release and a smaller one.
const smallSecret, largeSecret, mediumSecret = 100, 200_000, 48_000

const (
	secretsGroup   = "secrets"
	helmNamespace  = "helm"
	neighboursEach = 8
)

var secretKind = corev1.SchemeGroupVersion.WithKind("Secret")

// randomData cannot be compressed, and is the same for the same key.
func randomData(key types.NamespacedName, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(key.String()))).Read(data) // it cannot fail
	return data
}

// A secretSet is so many Secrets of one size.
type secretSet struct {
	name        string
	count, size int
	// perNamespace is how many share each of the tenants' namespaces, or zero if all
	// are in helmNamespace.
	perNamespace int
}

func (s secretSet) key(i int) types.NamespacedName {
	key := types.NamespacedName{Namespace: helmNamespace, Name: fmt.Sprint(s.name, "-", i)}
	if s.perNamespace > 0 {
		key.Namespace = fmt.Sprint("tenant-", i/s.perNamespace)
	}
	return key
}

func (s secretSet) keys() []types.NamespacedName { return keysOf(s.count, s.key) }

func (s secretSet) seed() seed {
	return seed{name: s.name, resource: corev1.SchemeGroupVersion.WithResource("secrets"), count: s.count, key: s.key, object: func(_ *cluster, i int) (runtime.Object, error) {
		secret := &corev1.Secret{ObjectMeta: metaOf(s.key(i)), Type: corev1.SecretTypeOpaque, Data: map[string][]byte{"key": randomData(s.key(i), s.size)}}
		secret.SetGroupVersionKind(secretKind)
		return secret, nil
	}}
}

func secretLine(secret *corev1.Secret) string {
	return fmt.Sprintf("%s %x", secret.Name, secret.Data["key"])
}

func (s secretSet) answer() string {
	return lines(s.count, func(i int) string {
		return secretLine(&corev1.Secret{ObjectMeta: metaOf(s.key(i)), Data: map[string][]byte{"key": randomData(s.key(i), s.size)}})
	})
}

// secretWorks have a control plane to themselves, since a peer caches every Secret
// of the cluster. Each adds to the Secrets of the one before.
func secretWorks(s size) []work {
	credentials := secretSet{name: "credentials", count: 25, size: smallSecret}
	releases := secretSet{name: "release", count: s.of(400), size: largeSecret}
	tenants := secretSet{name: "tenant-credentials", count: max(s.of(300), 40), size: smallSecret, perNamespace: 1}
	neighbours := secretSet{name: "tenant-release", count: neighboursEach * tenants.count, size: mediumSecret, perNamespace: neighboursEach}
	moreReleases := releases
	moreReleases.count *= 10

	tenfold := secretWork("secrets-tenfold", credentials, moreReleases)
	tenfold.contenders = tenfold.contenders[:2]
	return []work{
		secretWork("secrets-packed", credentials, releases),
		churnWork(credentials, releases, s.of(400)),
		secretWork("secrets-spread", tenants, neighbours),
		tenfold,
	}
}

func readSecret(ctx context.Context, key types.NamespacedName) (string, error) {
	secret, err := tracker.Get[corev1.Secret](ctx, reference(secretKind, key))
	if err != nil {
		return "", err
	}
	return secretLine(secret), nil
}

// secretWork reads each wanted Secret whole, and then each once more.
func secretWork(name string, wanted, unwanted secretSet) work {
	twice := func(open func(*trial) reader) func(*trial) string {
		return func(t *trial) string {
			var read reader
			var answers []string
			t.meter(func() any {
				read = open(t)
				answers = read(wanted.keys())
				return read
			})
			before := t.traffic.requests.Load()
			read(wanted.keys())
			t.figures[repeated] = float64(t.traffic.requests.Load() - before)
			return digest(answers)
		}
	}
	return work{
		name: name, group: secretsGroup, plane: secretsGroup, seeds: []seed{wanted.seed(), unwanted.seed()}, want: wanted.answer,
		contenders: []contender{
			{ours, twice(func(t *trial) reader { return t.newLoop().reader(t, readSecret) })},
			{tuned, twice(func(t *trial) reader { return tunedReader(t, secretKind, secretLine, func() {}) })},
			{defaultCache, twice(func(t *trial) reader { return cacheReader(t, secretLine) })},
		},
	}
}

// churnWork counts what arrives while others rewrite large Secrets that nobody wants.
func churnWork(wanted, unwanted secretSet, writes int) work {
	last := wanted.key(0)
	watch := func(t *trial) string {
		done := make(chan struct{})
		t.newLoop().start(t.ctx, wanted.keys(), func(ctx context.Context, key types.NamespacedName) (bool, error) {
			secret, err := tracker.Get[corev1.Secret](ctx, reference(secretKind, key))
			if err == nil && secret.Annotations["written"] != "" && len(tracker.Causes(ctx)) > 0 && tracker.Causes(ctx)[0].Change == "Updated" {
				close(done)
			}
			return true, err
		})()
		before := t.traffic.received.Load()
		t.ready()
		<-done
		t.figures[share] = float64(t.traffic.received.Load()-before) / float64(writes*unwanted.size)
		return "done"
	}
	return work{
		name: "churn", group: secretsGroup, plane: secretsGroup, seeds: []seed{wanted.seed(), unwanted.seed()}, want: func() string { return "done" },
		contenders: []contender{{ours, watch}},
		drive: func(t testenv.TB, c *cluster) {
			touch := func(key types.NamespacedName) {
				patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"written":"%d"}}}`, time.Now().UnixNano())
				_, err := c.Kube.CoreV1().Secrets(key.Namespace).Patch(t.Context(), key.Name, types.MergePatchType, patch, metav1.PatchOptions{})
				fatal(t, err)
			}
			for i := range writes {
				touch(unwanted.key(i % unwanted.count))
			}
			touch(last) // its event comes after all the others
		},
	}
}
