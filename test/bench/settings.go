package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// settings are so many Secrets, and as many ConfigMaps of the same names, with random data.
type settings struct {
	name        string
	count, size int
	// owned is how many of the first Secrets the app of the same number controls.
	owned int
	// together puts them all in one namespace.
	together bool
}

const instanceLabel = "app.kubernetes.io/instance"

func (s settings) key(i int) types.NamespacedName {
	key := types.NamespacedName{Namespace: namespaceOf(i), Name: fmt.Sprint(s.name, "-", i)}
	if s.together {
		key.Namespace = helmNamespace
	}
	return key
}

func (s settings) meta(i int) metav1.ObjectMeta {
	meta := lastingMetaOf(s.key(i))
	meta.Labels = map[string]string{instanceLabel: meta.Name, "app.kubernetes.io/managed-by": "pipeline"}
	meta.ManagedFields = []metav1.ManagedFieldsEntry{{
		Manager: "pipeline", Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "v1", Time: new(meta.CreationTimestamp), FieldsType: "FieldsV1",
		FieldsV1: metav1.NewFieldsV1(`{"f:data":{".":{},"f:key":{}},"f:metadata":{"f:labels":{".":{},"f:` + instanceLabel + `":{},"f:app.kubernetes.io/managed-by":{}}}}`),
	}}
	return meta
}

func (s settings) secret(i int) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: s.meta(i), Type: corev1.SecretTypeOpaque, Data: map[string][]byte{"key": randomData(s.key(i), s.size)}}
	secret.SetGroupVersionKind(secretKind)
	if i < s.owned {
		secret.OwnerReferences = controlledByApp(i)
	}
	return secret
}

func (s settings) configMap(i int) *corev1.ConfigMap {
	configMap := &corev1.ConfigMap{ObjectMeta: s.meta(i), Data: map[string]string{"key": base64.StdEncoding.EncodeToString(randomData(s.key(i), s.size*3/4))}}
	configMap.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
	return configMap
}

func (s settings) secretSeed() seed {
	return seed{
		name: s.name + " Secrets", resource: corev1.SchemeGroupVersion.WithResource("secrets"), count: s.count, key: s.key,
		object: func(_ *cluster, i int) (runtime.Object, error) { return s.secret(i), nil },
	}
}

func (s settings) configMapSeed() seed {
	return seed{
		name: s.name + " ConfigMaps", resource: corev1.SchemeGroupVersion.WithResource("configmaps"), count: s.count, key: s.key,
		object: func(_ *cluster, i int) (runtime.Object, error) { return s.configMap(i), nil },
	}
}

// seeds has the apps too.
func (s settings) seeds() []seed {
	return []seed{appSeed(s.owned, s.key), s.secretSeed(), s.configMapSeed()}
}

func secretSum(secret *corev1.Secret) string { return secret.Name + " " + checksum(secret.Data["key"]) }

func configMapSum(configMap *corev1.ConfigMap) string {
	return configMap.Name + " " + checksum([]byte(configMap.Data["key"]))
}

// reader returns an operator that reads the first so many Secrets and ConfigMaps by name.
func (s settings) reader(things int, owned client.Object) operator {
	return operator{
		apps: s.owned, things: things, owned: owned,
		line: func(i int) string { return secretSum(s.secret(i)) + configMapSum(s.configMap(i)) },
		read: func(ctx context.Context, c client.Reader, i int) (string, error) {
			var secret corev1.Secret
			var configMap corev1.ConfigMap
			err := errors.Join(c.Get(ctx, s.key(i), &secret), c.Get(ctx, s.key(i), &configMap))
			return secretSum(&secret) + configMapSum(&configMap), err
		},
	}
}

func (s settings) getConfigMap(ctx context.Context, c client.Reader, i int) (string, error) {
	var configMap corev1.ConfigMap
	err := c.Get(ctx, s.key(i), &configMap)
	return configMapSum(&configMap), err
}

func (s settings) selectConfigMap(ctx context.Context, c client.Reader, i int) (line string, err error) {
	var list corev1.ConfigMapList
	err = c.List(ctx, &list, client.InNamespace(s.key(i).Namespace), client.MatchingLabels{instanceLabel: s.key(i).Name})
	for n := range list.Items {
		line += configMapSum(&list.Items[n])
	}
	return line, err
}
