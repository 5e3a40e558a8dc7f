package main

import (
	"context"
	"fmt"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	ctrlreconcile "sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// This file has the works of an operator that watches with builder.OnlyMetadata, and reads typed objects.

const (
	uncachedManager = "ctrl.NewManager with DisableFor"
	freshTries      = 100
)

// metadataWork also runs the operator as it must be tuned on controller-runtime, where a typed Get starts a second informer.
func metadataWork(seeds []seed, o operator) work {
	o.onlyMetadata = true
	w := syncWork("operator-secrets-metadata", seeds, o, nil, nil)
	w.contenders = append(w.contenders, contender{uncachedManager, func(t *trial) string {
		return o.meter(t, func(config *rest.Config, options ctrl.Options) (ctrl.Manager, error) {
			options.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&corev1.Secret{}, &corev1.ConfigMap{}}}
			return ctrl.NewManager(config, options)
		}, hooks{}).answer
	}})
	return w
}

// freshWork changes a Secret again and again, and counts the reconciles whose Get is older than their event.
func freshWork(tries int) work {
	return work{name: "operator-fresh", want: func() string { return fmt.Sprint(tries, " reconciles") }, contenders: onBothManagers(func(t *trial, newManager newManager) string {
		ctrl.SetLogger(logr.Discard())
		admin := must(client.New(uncounted(t), client.Options{}))
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: gaugeNamespace, GenerateName: "fresh-"}, StringData: map[string]string{"try": "none"}}
		check(admin.Create(t.ctx, secret))
		defer func() { check(admin.Delete(t.ctx, secret)) }()
		key, read := client.ObjectKeyFromObject(secret), make(chan string)
		mgr := must(newManager(t.config, ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}}))
		check(ctrl.NewControllerManagedBy(mgr).For(&corev1.Secret{}, builder.OnlyMetadata).Complete(ctrlreconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			var found corev1.Secret
			if req.NamespacedName == key && mgr.GetClient().Get(ctx, key, &found) == nil {
				read <- string(found.Data["try"])
			}
			return ctrl.Result{}, nil
		})))
		go func() { check(mgr.Start(t.ctx)) }()
		<-read
		t.figures[staleReads] = 0
		done := 0
		for ; done < tries; done++ {
			secret.StringData = map[string]string{"try": fmt.Sprint(done)}
			check(admin.Update(t.ctx, secret))
			if <-read != fmt.Sprint(done) {
				t.figures[staleReads]++
			}
		}
		return fmt.Sprint(done, " reconciles")
	})}
}
