package main

import (
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/duckwatch/duckwatch/pkg/apply"
)

// This file has the children of an app, and the three ways to write them.

// A part is one child. edit sets what the operator declares and leaves the rest, as the function of a
// CreateOrUpdate must if it is to make no write at rest.
type part struct {
	object client.Object
	edit   func()
}

var partKinds = []client.Object{
	&appsv1.Deployment{}, &corev1.Service{}, &corev1.ConfigMap{}, &corev1.Secret{}, &corev1.ServiceAccount{}, &rbacv1.Role{}, &rbacv1.RoleBinding{},
}

const partsEach, partImage = 10, "registry.example.com/shop:1.4.2"

func partOf[T any, P interface {
	*T
	client.Object
}](a *app, suffix string, edit func(P)) part {
	object := P(new(T))
	object.SetNamespace(a.Namespace)
	object.SetName(a.Name + "-" + suffix)
	return part{object, func() {
		object.SetLabels(map[string]string{"app.kubernetes.io/name": "shop", "app.kubernetes.io/instance": a.Name})
		edit(object)
	}}
}

func partsOf(a *app) []part {
	account := a.Name + "-account"
	parts := []part{
		partOf(a, "account", func(*corev1.ServiceAccount) {}),
		partOf(a, "account", func(r *rbacv1.Role) {
			r.Rules = []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"get", "list", "watch"}}}
		}),
		partOf(a, "account", func(b *rbacv1.RoleBinding) {
			b.RoleRef = rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: account}
			b.Subjects = []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: a.Namespace, Name: account}}
		}),
		partOf(a, "token", func(s *corev1.Secret) { s.Data = map[string][]byte{"token": []byte(strings.Repeat(string(a.UID), 4))} }),
	}
	for _, tier := range []string{"web", "worker"} {
		selector := map[string]string{"app.kubernetes.io/instance": a.Name, "app.kubernetes.io/component": tier}
		parts = append(parts,
			partOf(a, tier, func(c *corev1.ConfigMap) {
				c.Data = map[string]string{"tier": tier, "settings.yaml": strings.Repeat(fmt.Sprintf("option-%d: a value of some length\n", a.Spec.Number), 30)}
			}),
			partOf(a, tier, func(s *corev1.Service) {
				s.Spec.ClusterIP, s.Spec.Selector = corev1.ClusterIPNone, selector
				s.Spec.Ports = []corev1.ServicePort{{Name: "http", Protocol: corev1.ProtocolTCP, Port: 80, TargetPort: intstr.FromString("http")}}
			}),
			partOf(a, tier, func(d *appsv1.Deployment) {
				d.Spec.Replicas, d.Spec.Selector, d.Spec.Template.Labels = new(int32(2)), &metav1.LabelSelector{MatchLabels: selector}, selector
				pod := &d.Spec.Template.Spec
				if pod.ServiceAccountName = account; len(pod.Containers) == 0 {
					pod.Containers = make([]corev1.Container, 1)
				}
				c := &pod.Containers[0]
				c.Name, c.Image, c.Args = tier, partImage, []string{"--tier", tier}
				c.Ports = []corev1.ContainerPort{{Name: "http", Protocol: corev1.ProtocolTCP, ContainerPort: 8080}}
				c.Env = []corev1.EnvVar{{Name: "SHOP", Value: a.Name}, {Name: "TOKEN", ValueFrom: &corev1.EnvVarSource{
					SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: a.Name + "-token"}, Key: "token"},
				}}}
				c.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("128Mi")}
			}),
		)
	}
	return parts
}

func writeWithSet(ctx context.Context, _ client.Client, a *app) error {
	var children []apply.Object
	for _, p := range partsOf(a) {
		p.edit()
		children = append(children, p.object)
	}
	return apply.NewSet(ctx, "example.com/shop", a).Sync(ctx, children...)
}

func writeWithCreateOrUpdate(ctx context.Context, c client.Client, a *app) error {
	for _, p := range partsOf(a) {
		_, err := controllerutil.CreateOrUpdate(ctx, c, p.object, func() error {
			p.edit()
			return controllerutil.SetControllerReference(a, p.object, c.Scheme())
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func writeWithApply(ctx context.Context, c client.Client, a *app) error {
	for _, p := range partsOf(a) {
		p.edit()
		check(controllerutil.SetControllerReference(a, p.object, c.Scheme()))
		u := &unstructured.Unstructured{Object: must(runtime.DefaultUnstructuredConverter.ToUnstructured(p.object))}
		u.SetGroupVersionKind(must(c.GroupVersionKindFor(p.object)))
		delete(u.Object, "status")
		if err := c.Apply(ctx, client.ApplyConfigurationFromUnstructured(u), client.FieldOwner("shop"), client.ForceOwnership); err != nil {
			return err
		}
	}
	return nil
}
