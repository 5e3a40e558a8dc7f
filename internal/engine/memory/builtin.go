package memory

import (
	"reflect"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
)

type builtInKinds struct {
	stable []Kind
	groups sets.Set[string]
}

// builtIn reads Kubernetes' own kinds off the typed clientset, which spells out
// what a scheme does not: Pods(namespace) gives a plural and a scope.
var builtIn = sync.OnceValue(func() builtInKinds {
	b := builtInKinds{groups: sets.New[string](), stable: []Kind{
		// These two have clientsets of their own.
		{GroupVersionKind: schema.FromAPIVersionAndKind("apiextensions.k8s.io/v1", "CustomResourceDefinition"), ClusterScoped: true},
		{GroupVersionKind: schema.FromAPIVersionAndKind("apiregistration.k8s.io/v1", "APIService"), ClusterScoped: true},
	}}
	for group := range reflect.TypeFor[kubernetes.Interface]().Methods() {
		for getter := range group.Type.Out(0).Methods() {
			k, ok := kindOf(getter)
			if !ok {
				continue
			}
			b.groups.Insert(k.Group)
			if !strings.Contains(k.Version, "alpha") && !strings.Contains(k.Version, "beta") {
				b.stable = append(b.stable, k)
			}
		}
	}
	return b
})

func kindOf(getter reflect.Method) (Kind, bool) {
	client := getter.Type.Out(0)
	_, watchable := client.MethodByName("Watch")
	get, gettable := client.MethodByName("Get")
	if !watchable || !gettable {
		return Kind{}, false
	}
	example, ok := reflect.TypeAssert[runtime.Object](reflect.Zero(get.Type.Out(0)))
	if !ok {
		return Kind{}, false
	}
	for gvk, t := range scheme.Scheme.AllKnownTypes() {
		if t == reflect.TypeOf(example).Elem() {
			return Kind{GroupVersionKind: gvk, Resource: strings.ToLower(getter.Name), ClusterScoped: getter.Type.NumIn() == 0}, true
		}
	}
	return Kind{}, false
}
