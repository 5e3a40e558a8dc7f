package envbinding

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/duckwatch/duckwatch/pkg/duck"
)

var errNoAccount = fmt.Errorf("%w: this cluster's admin requires spec.serviceAccountName", duck.ErrRefused)

type userKey struct{}

// asAccount returns a context whose reads, and whose requests with p.workloads, are made as
// the binding's account.
func (p *pass) asAccount(ctx context.Context) context.Context {
	if p.account == "" {
		return ctx
	}
	user := "system:serviceaccount:" + p.binding.Namespace + ":" + p.account
	return duck.WithImpersonation(context.WithValue(ctx, userKey{}, user), rest.ImpersonationConfig{UserName: user})
}

// accountExists is false also if the controller may not ask.
func (p *pass) accountExists(ctx context.Context) (bool, error) {
	account, err := p.kube.CoreV1().ServiceAccounts(p.binding.Namespace).Get(ctx, p.account, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return false, nil
	}
	return err == nil && account.DeletionTimestamp == nil, err
}

// newImpersonatingClient lets all accounts share one client's connection and rate limit.
func newImpersonatingClient(config *rest.Config) (dynamic.Interface, error) {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return impersonator{next} })
	return dynamic.NewForConfig(config)
}

type impersonator struct{ next http.RoundTripper }

func (i impersonator) RoundTrip(r *http.Request) (*http.Response, error) {
	// client-go would leave an existing header, and the server takes an empty one for none.
	user, _ := r.Context().Value(userKey{}).(string)
	if user == "" || r.Header.Get(transport.ImpersonateUserHeader) != "" {
		return nil, errors.New("cannot act as the EnvBinding's account, since the controller's kubeconfig impersonates another user")
	}
	return transport.NewImpersonatingRoundTripper(transport.ImpersonationConfig{UserName: user}, i.next).RoundTrip(r)
}
