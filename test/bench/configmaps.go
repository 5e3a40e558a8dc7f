package main

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"knative.dev/pkg/hash"

	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

const (
	configMapsGroup = "configmaps"
	// configMaps is how many one namespace holds. A smaller size would show nothing.
	configMaps = 1000
	pathCount  = 400
	buckets    = 3
)

var configMapKind = corev1.SchemeGroupVersion.WithKind("ConfigMap")

func configMapKey(i int) types.NamespacedName {
	return types.NamespacedName{Namespace: "settings", Name: fmt.Sprint("settings-", i)}
}

func settingOf(key types.NamespacedName) string { return hex.EncodeToString(randomData(key, 250)) }

func configMapSeed(name string, count int, key func(int) types.NamespacedName, data func(i int) map[string]string) []seed {
	return []seed{{name: name, resource: corev1.SchemeGroupVersion.WithResource("configmaps"), count: count, key: key, object: func(_ *cluster, i int) (runtime.Object, error) {
		configMap := &corev1.ConfigMap{ObjectMeta: metaOf(key(i)), Data: data(i)}
		configMap.SetGroupVersionKind(configMapKind)
		return configMap, nil
	}}}
}

func readSetting(ctx context.Context, key types.NamespacedName) (string, error) {
	configMap, err := tracker.Get[corev1.ConfigMap](ctx, reference(configMapKind, key))
	if err != nil {
		return "", err
	}
	return configMap.Data["key"], nil
}

func settingsWork(name string, run func(*trial) string) work {
	return work{
		name: name, group: configMapsGroup, contenders: []contender{{ours, run}},
		seeds: configMapSeed("settings", configMaps, configMapKey, func(i int) map[string]string { return map[string]string{"key": settingOf(configMapKey(i))} }),
		want:  func() string { return lines(configMaps, func(i int) string { return settingOf(configMapKey(i)) }) },
	}
}

// bulkWork wants every ConfigMap of a namespace, by name. With a wait, the references
// come only as fast as two workers get their answers.
func bulkWork(name string, wait time.Duration) work {
	return settingsWork(name, func(t *trial) string {
		var answers []string
		t.meter(func() any {
			read := t.newLoopWith(nil, tracker.WithWait(wait)).reader(t, readSetting)
			answers = read(keysOf(configMaps, configMapKey))
			return read
		})
		return digest(answers)
	})
}

// replicasWork splits the observers as Knative's leader election does, and gives
// each bucket a factory, as a replica would have.
func replicasWork() work {
	return settingsWork("replicas", func(t *trial) string {
		names := sets.New[string]()
		for i := range buckets {
			names.Insert(fmt.Sprintf("controller.%02d-of-%02d", i, buckets))
		}
		const grace = 2 * time.Second
		var answers []string
		var factories []*duck.InformerFactory
		for _, bucket := range hash.NewBucketSet(names).Buckets() {
			var keys []types.NamespacedName
			for _, key := range keysOf(configMaps, configMapKey) {
				if bucket.Has(key) {
					keys = append(keys, key)
				}
			}
			replica := t.newLoop(duck.WithIdleGrace(grace))
			answers, factories = append(answers, replica.reader(t, readSetting)(keys)...), append(factories, replica.factory)
		}
		time.Sleep(grace * 3 / 2) // for spare entries to go
		for _, factory := range factories {
			t.figures[share] = max(t.figures[share], float64(cached(factory))/configMaps)
		}
		return digest(answers)
	})
}

func cached(factory *duck.InformerFactory) (objects int) {
	for _, w := range factory.Watches() {
		objects += w.Objects
	}
	return objects
}

// pathsWork reads one ConfigMap through hundreds of paths, three structs and Track.
func pathsWork() work {
	key := types.NamespacedName{Namespace: "paths", Name: "wide"}
	member := func(i int) string { return fmt.Sprint("key", i) }
	run := func(t *trial) string {
		var answers []string
		t.meter(func() any {
			read := t.newLoop().reader(t, func(ctx context.Context, observer types.NamespacedName) (string, error) {
				ref := reference(configMapKind, key)
				value, err := tracker.Field(ctx, ref, ".data."+observer.Name)
				_, typedErr := tracker.Get[corev1.ConfigMap](ctx, ref)
				_, smallErr := tracker.Get[address](ctx, ref)
				_, wholeErr := tracker.Get[unstructured.Unstructured](ctx, ref)
				return fmt.Sprint(value), errors.Join(err, typedErr, smallErr, wholeErr, tracker.Track(ctx, ref))
			})
			answers = read(keysOf(pathCount, func(i int) types.NamespacedName {
				return types.NamespacedName{Namespace: key.Namespace, Name: member(i)}
			}))
			return read
		})
		return digest(answers)
	}
	return work{
		name: "paths", group: configMapsGroup, contenders: []contender{{ours, run}}, want: func() string { return lines(pathCount, member) },
		seeds: configMapSeed("paths", 1, func(int) types.NamespacedName { return key }, func(int) map[string]string {
			data := map[string]string{}
			for i := range pathCount {
				data[member(i)] = member(i)
			}
			return data
		}),
	}
}
