package main

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
)

// An app is what an operator reconciles. It is a Widget to the server.
type app struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Number    int    `json:"number"`
		ConfigMap string `json:"configMap"`
	} `json:"spec"`
}

func (a *app) DeepCopyObject() runtime.Object {
	c := *a
	a.DeepCopyInto(&c.ObjectMeta)
	return &c
}

type appList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []app `json:"items"`
}

func (l *appList) DeepCopyObject() runtime.Object {
	c := *l
	c.Items = slices.Clone(l.Items)
	for i := range c.Items {
		l.Items[i].DeepCopyInto(&c.Items[i].ObjectMeta)
	}
	return &c
}

func operatorScheme() *runtime.Scheme {
	scheme, kind := runtime.NewScheme(), widgetCRD.GVK()
	check(clientgoscheme.AddToScheme(scheme))
	scheme.AddKnownTypeWithName(kind, &app{})
	scheme.AddKnownTypeWithName(kind.GroupVersion().WithKind(kind.Kind+"List"), &appList{})
	metav1.AddToGroupVersion(scheme, kind.GroupVersion())
	return scheme
}

func appKey(i int) types.NamespacedName {
	return types.NamespacedName{Namespace: namespaceOf(i), Name: fmt.Sprint("app-", i)}
}

// appSeed has app i name the ConfigMap of key(i).
func appSeed(count int, key func(int) types.NamespacedName) seed {
	return seed{name: "apps", resource: widgetCRD.GVR(), count: count, key: appKey, object: func(_ *cluster, i int) (runtime.Object, error) {
		a := &app{ObjectMeta: lastingMetaOf(appKey(i))}
		a.SetGroupVersionKind(widgetCRD.GVK())
		a.Spec.Number, a.Spec.ConfigMap = i, key(i).Name
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(a)
		return &unstructured.Unstructured{Object: content}, err
	}}
}

func controlledByApp(i int) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(new(lastingMetaOf(appKey(i))), widgetCRD.GVK())}
}

var creation = time.Date(2026, time.January, 5, 9, 0, 0, 0, time.UTC)

// lastingMetaOf is the same for the same key, so an object that is stored again has been updated.
func lastingMetaOf(key types.NamespacedName) metav1.ObjectMeta {
	sum := sha256.Sum256([]byte(key.String()))
	return metav1.ObjectMeta{
		Namespace: key.Namespace, Name: key.Name, CreationTimestamp: metav1.NewTime(creation),
		UID: types.UID(fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])),
	}
}
