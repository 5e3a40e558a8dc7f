package envbinding

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// errReadsSecret holds even where the controller has been granted Secrets.
var errReadsSecret = fmt.Errorf("%w: a Secret's values must not be copied into a ConfigMap; use secretKey", duck.ErrRefused)

func isSecret(apiVersion, kind string) bool {
	group := schema.FromAPIVersionAndKind(apiVersion, kind).Group
	return kind == "Secret" && (group == "" || group == "core")
}

// secretVersion is all that is read of a Secret. It has only metadata, so the server is asked
// for nothing else.
type secretVersion struct {
	Metadata struct {
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
}

// readSecretKey checks that a variable may refer to a Secret, and follows the Secret's version
// if the account may watch it.
func (p *pass) readSecretKey(ctx context.Context, variable v1alpha1.EnvVar, name string) (v1alpha1.SecretKey, error) {
	key := v1alpha1.SecretKey{Variable: variable.Name, Secret: name, Key: variable.SecretKey, Optional: variable.Optional}
	switch namespace := variable.From.Namespace; {
	case len(validation.IsDNS1123Subdomain(name)) > 0:
		return key, fmt.Errorf("%w: the field does not hold the name of a Secret", duck.ErrMisfit) // it may hold a secret
	case namespace != "" && namespace != p.binding.Namespace:
		return key, fmt.Errorf("%w: the Secret is in namespace %q, and a pod can use only those of its own", duck.ErrRefused, namespace)
	case p.account == "" && p.settings.AllowSecretKeys:
		return key, nil
	case p.account == "":
		return key, refusedSecret(name)
	}

	// A new resourceVersion alone wakes only those who track an object.
	ref := tracker.Reference{APIVersion: "v1", Kind: "Secret", Name: name}
	if err := tracker.Track(ctx, ref); err != nil {
		return key, err
	}
	secret, err := tracker.Get[secretVersion](ctx, ref)
	switch {
	case err == nil:
		key.Version = secret.Metadata.ResourceVersion
	case errors.Is(err, duck.ErrForbidden) && !errors.Is(err, duck.ErrCannotImpersonate):
		key.Version, err = p.lastVersionOf(name), nil // losing the right to watch must not roll anything
		if !p.settings.AllowSecretKeys {
			_, err = tracker.GetLive[secretVersion](context.WithoutCancel(ctx), ref) // answerWait is not for live reads
			p.retry = p.retry || err != nil
		}
		if errors.Is(err, duck.ErrForbidden) {
			return key, refusedSecret(name)
		}
	}
	if apierrors.IsNotFound(err) && key.Optional {
		return key, nil
	}
	return key, err
}

func refusedSecret(name string) error {
	return fmt.Errorf("%w: secretKey needs a serviceAccountName that may read Secret %q, or a controller that runs with --allow-secret-keys", duck.ErrRefused, name)
}

// checkLastSecrets fails unless the Secrets of the last good values may still be bound. The
// right may have been taken away since, and the status may have been written by anybody.
func (p *pass) checkLastSecrets(ctx context.Context) error {
	if p.settings.AllowSecretKeys {
		return nil
	}
	for _, key := range p.binding.Status.SecretKeys {
		if p.account == "" {
			return refusedSecret(key.Secret)
		}
		_, err := tracker.GetLive[secretVersion](p.asAccount(ctx), tracker.Reference{APIVersion: "v1", Kind: "Secret", Name: key.Secret})
		if err != nil && !apierrors.IsNotFound(err) {
			p.retry = true
			if errors.Is(err, duck.ErrForbidden) && !errors.Is(err, duck.ErrCannotImpersonate) {
				return refusedSecret(key.Secret)
			}
			return err
		}
	}
	return nil
}

func (p *pass) lastVersionOf(secret string) string {
	for _, key := range p.stored.Status.SecretKeys {
		if key.Secret == secret {
			return key.Version
		}
	}
	return ""
}
