// Package controller reconciles Stacks. It names no kind of child or of value, and sets up no watch for one.
package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/examples/stack/api/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/apply"
	"github.com/duckwatch/duckwatch/pkg/conditions"
	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// These become config/rbac/role.yaml. The controller has no right on any child, value or Secret.
//
// +kubebuilder:rbac:groups=stack.example.com,resources=stacks,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=stack.example.com,resources=stacks/status,verbs=update
// +kubebuilder:rbac:groups="",resources=events,verbs=create;patch
// +kubebuilder:rbac:groups="",resources=serviceaccounts,verbs=impersonate

// A Reconciler reconciles Stacks.
type Reconciler struct {
	client.Client
}

// SetupWithManager registers r.
func (r *Reconciler) SetupWithManager(mgr ctrl.Manager) error {
	tracked := ctrlruntime.Attach(mgr, &v1alpha1.Stack{}, r)
	return ctrl.NewControllerManagedBy(mgr).For(&v1alpha1.Stack{}).WatchesRawSource(tracked).Complete(tracked)
}

// Reconcile brings a Stack's children in line, and writes its status.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	stack := &v1alpha1.Stack{}
	if err := r.Get(ctx, req.NamespacedName, stack); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	set := apply.NewSet(ctx, "stack.example.com/manifests", stack)
	err := converge(ctx, set, stack)
	if stack.DeletionTimestamp != nil && err == nil {
		return ctrl.Result{}, nil
	}

	changed := conditions.Set(&stack.Status.Conditions, "Ready", stack.Generation, err)
	// A pass that did not get as far as the children says nothing about them.
	if children := childrenOf(set); err == nil || len(children) > 0 && !errors.Is(err, duck.ErrPending) {
		changed = changed || !slices.Equal(children, stack.Status.Children)
		stack.Status.Children = children
	}
	if changed {
		err = errors.Join(err, client.IgnoreNotFound(r.Status().Update(ctx, stack)))
	}
	return ctrl.Result{}, err
}

func converge(ctx context.Context, set *apply.Set, stack *v1alpha1.Stack) error {
	if stack.Annotations[v1alpha1.Abandon] == "true" {
		if err := set.Abandon(ctx); err != nil || stack.DeletionTimestamp != nil {
			return err
		}
		return conditions.Wait("Abandoned", "nothing is applied while the Stack has the annotation %s", v1alpha1.Abandon)
	}
	account := duck.WithImpersonation(ctx, rest.ImpersonationConfig{UserName: "system:serviceaccount:" + stack.Namespace + ":" + stack.Spec.ServiceAccountName})
	target, noCluster := account, error(nil)
	if ref := stack.Spec.Kubeconfig; ref != nil {
		name, config, err := cluster(account, ref)
		target, noCluster = duck.WithCluster(ctx, name, config), err // with no config, every request is refused
	}

	if stack.DeletionTimestamp != nil {
		// Finalize needs no cluster if the Stack has no children, or leaves them with --cascade=orphan.
		err := set.Finalize(target)
		if noCluster != nil && errors.Is(err, duck.ErrRefused) {
			return fmt.Errorf("cannot delete the children: %w; restore the kubeconfig, or leave them with the annotation %s=true", noCluster, v1alpha1.Abandon)
		}
		return err
	}
	children, err := render(account, &stack.Spec)
	if err := errors.Join(noCluster, err); err != nil {
		return err
	}
	return set.Sync(target, children...)
}

// cluster reads a kubeconfig. A set knows its cluster by name, so the name has the server in it: a
// Secret that is pointed at another server is then an error, and does not orphan the children. It has
// the Secret in it too, because two configurations under one name would replace each other.
func cluster(ctx context.Context, ref *v1alpha1.SecretKey) (name string, config *rest.Config, err error) {
	kubeconfig, err := secretValue(ctx, ref)
	if err != nil {
		return "", nil, err
	}
	if config, err = duck.ConfigFromKubeconfig(kubeconfig); err != nil {
		return "", nil, conditions.Wait(tracker.Reason(err), "Secret %s: %v", ref.Name, err)
	}
	return fmt.Sprintf("%s (%s/%s)", config.Host, ref.Name, ref.Key), config, nil
}

// childrenOf leaves out the actions, which are true for one pass only. The set reports them as events.
func childrenOf(set *apply.Set) (children []v1alpha1.Child) {
	for _, c := range set.Children() {
		if c.Action != apply.Pruned && c.Action != apply.Kept {
			children = append(children, v1alpha1.Child{APIVersion: c.APIVersion, Kind: c.Kind, Namespace: c.Namespace, Name: c.Name, Ready: c.Ready, Message: c.Message})
		}
	}
	return children
}
