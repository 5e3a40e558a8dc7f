package testenv

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// An Identity is a ServiceAccount with a real token.
type Identity struct {
	// User is the name that the server knows it by.
	User string

	env     *Env
	subject rbacv1.Subject
	token   string
}

// Identity returns a new identity with only the rights that every
// authenticated user has.
func (e *Env) Identity(t TB) *Identity {
	t.Helper()
	return e.ServiceAccount(t, metav1.NamespaceDefault, e.Name("user"))
}

// ServiceAccount returns the identity of the named account, which it creates
// if need be.
func (e *Env) ServiceAccount(t TB, namespace, name string) *Identity {
	t.Helper()
	ctx, cancel := requestContext()
	defer cancel()
	accounts := e.Kube.CoreV1().ServiceAccounts(namespace)
	_, err := accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		must(t, "creating a ServiceAccount", err)
	}
	request, err := accounts.CreateToken(ctx, name, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(7 * 24 * 3600))},
	}, metav1.CreateOptions{})
	must(t, "requesting a token", err)
	return &Identity{
		User:    "system:serviceaccount:" + namespace + ":" + name,
		env:     e,
		subject: rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name},
		token:   request.Status.Token,
	}
}

// Config returns a new client configuration for the identity. It has no rate
// limit.
func (id *Identity) Config() *rest.Config {
	config := id.env.Config()
	config.BearerToken = id.token
	return config
}

// Rule returns a rule that allows the verbs on a resource, or get, list and
// watch if none is given.
func Rule(resource schema.GroupResource, verbs ...string) rbacv1.PolicyRule {
	if len(verbs) == 0 {
		verbs = []string{"get", "list", "watch"}
	}
	return rbacv1.PolicyRule{APIGroups: []string{resource.Group}, Resources: []string{resource.Resource}, Verbs: verbs}
}

// GrantImpersonation lets the identity act as another.
func (id *Identity) GrantImpersonation(t TB, other *Identity) *Grant {
	t.Helper()
	rule := Rule(corev1.Resource("serviceaccounts"), "impersonate")
	rule.ResourceNames = []string{other.subject.Name}
	return id.Grant(t, other.subject.Namespace, rule)
}

// A Grant is a role and its binding.
type Grant struct {
	identity        *Identity
	namespace, name string
	revoke          sync.Once
}

// Grant allows the rules in a namespace, or everywhere if it is empty, and
// waits until the authorizer agrees.
func (id *Identity) Grant(t TB, namespace string, rules ...rbacv1.PolicyRule) *Grant {
	t.Helper()
	ctx, cancel := requestContext()
	defer cancel()
	g := &Grant{identity: id, namespace: namespace, name: id.env.Name("grant")}
	// No other grant has this rule, so it shows whether this one is in force
	// even where others give the same rights.
	rules = append(slices.Clone(rules), Rule(schema.GroupResource{Group: markerGroup, Resource: g.name}, "get"))

	rbac, create := id.env.Kube.RbacV1(), metav1.CreateOptions{}
	meta, subjects := metav1.ObjectMeta{Name: g.name}, []rbacv1.Subject{id.subject}
	if namespace == "" {
		_, err := rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, create)
		must(t, "creating a ClusterRole", err)
		_, err = rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
			ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: g.name},
		}, create)
		must(t, "creating a ClusterRoleBinding", err)
	} else {
		_, err := rbac.Roles(namespace).Create(ctx, &rbacv1.Role{ObjectMeta: meta, Rules: rules}, create)
		must(t, "creating a Role", err)
		_, err = rbac.RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{
			ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: g.name},
		}, create)
		must(t, "creating a RoleBinding", err)
	}
	g.await(t, true)
	return g
}

// Revoke deletes the grant, and waits until the authorizer agrees. It is
// idempotent.
func (g *Grant) Revoke(t TB) {
	t.Helper()
	g.revoke.Do(func() {
		ctx, cancel := requestContext()
		defer cancel()
		rbac, options := g.identity.env.Kube.RbacV1(), metav1.DeleteOptions{}
		if g.namespace == "" {
			must(t, "deleting a ClusterRoleBinding", rbac.ClusterRoleBindings().Delete(ctx, g.name, options))
			must(t, "deleting a ClusterRole", rbac.ClusterRoles().Delete(ctx, g.name, options))
		} else {
			must(t, "deleting a RoleBinding", rbac.RoleBindings(g.namespace).Delete(ctx, g.name, options))
			must(t, "deleting a Role", rbac.Roles(g.namespace).Delete(ctx, g.name, options))
		}
	})
	g.await(t, false)
}

const markerGroup = "grants.testenv.invalid"

func (g *Grant) await(t TB, allowed bool) {
	t.Helper()
	Eventually(t, func() error {
		if g.identity.Can(t, "get", schema.GroupResource{Group: markerGroup, Resource: g.name}, g.namespace, "") != allowed {
			return fmt.Errorf("the authorizer has not caught up with %s", g.name)
		}
		return nil
	})
}

// Can asks the authorizer. The resource may name a subresource, as in
// "pods/status", and an empty namespace or name means all.
func (id *Identity) Can(t TB, verb string, resource schema.GroupResource, namespace, name string) bool {
	t.Helper()
	ctx, cancel := requestContext()
	defer cancel()
	plural, subresource, _ := strings.Cut(resource.Resource, "/")
	review, err := id.env.Kube.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User:   id.User,
			Groups: []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + id.subject.Namespace},
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Verb: verb, Group: resource.Group, Resource: plural, Subresource: subresource, Namespace: namespace, Name: name,
			},
		},
	}, metav1.CreateOptions{})
	must(t, "reviewing access", err)
	return review.Status.Allowed
}
