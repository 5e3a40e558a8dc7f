// Package apply lets a reconciler declare an object's children, and has them applied, repaired,
// pruned and cleaned up. It works in any pass, under Knative or controller-runtime, with children of
// any kind, and needs no Owns.
//
//	set := apply.NewSet(ctx, "example.com/shop", shop)
//	if shop.DeletionTimestamp != nil {
//		return set.Finalize(ctx)
//	}
//	if err := set.Apply(ctx, secret, database); err != nil {
//		return err // includes "not ready yet": shop is woken when that changes
//	}
//	return set.Sync(ctx, deployment, service)
//
// A set keeps these rules:
//
//  1. A child that needs no change costs no request, also after a restart.
//  2. Where a child is, is recorded on the parent before the child is created, and is forgotten
//     only when the server confirms that none is left there. So a crash orphans nothing.
//  3. Only [Set.Sync] and [Set.Finalize] prune, and Sync does not after an apply has failed or a
//     read had no answer.
//  4. An object that is not the set's is never written: see [ErrNotOwned].
//  5. A child is its group, kind, namespace and name, whatever its version.
//  6. A child is deleted in order to be created again only if it is marked with [Recreate].
//  7. A set stays in its parent's namespace, unless the parent is cluster-scoped, the context has a
//     tenant's identity or another cluster, or the set has [Anywhere].
//
// A set needs get, list, watch, create, patch and delete on its children, get and patch on its parent,
// and create and patch on events. Under the OwnerReferencesPermissionEnforcement admission plugin it also
// needs update on the parent's finalizers.
//
// docs/children.md has the rest: order, readiness, other writers, limits, and what is stored.
package apply
