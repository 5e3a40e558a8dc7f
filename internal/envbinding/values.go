package envbinding

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/resolver"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// values are all that a subject is given.
type values struct {
	// data is that of the ConfigMap.
	data    map[string]string
	secrets []v1alpha1.SecretKey
}

// maxVariable is the length of NAME=value from which Linux starts no process.
const maxVariable = 128 << 10

// errTooLarge is at the server's own limit for a ConfigMap.
var errTooLarge = fmt.Errorf("%w: the values add up to more than the 1 MiB that a ConfigMap holds; read smaller fields", duck.ErrMisfit)

// readValues returns either the value of every variable, or nil and the errors
// in the order of the spec. It stops where the values outgrow a ConfigMap: only
// a change to those read so far can cure that.
func (p *pass) readValues(ctx context.Context) (*values, []error) {
	all := &values{data: map[string]string{}}
	var errs []error
	room := corev1.MaxSecretSize
	for _, variable := range p.binding.Spec.Env {
		text, err := readText(ctx, variable)
		if missing(err) && variable.Default != nil {
			text, err = *variable.Default, nil
		}
		switch {
		case missing(err) && variable.Optional:
			continue
		case err != nil:
		case variable.SecretKey != "":
			var key v1alpha1.SecretKey
			key, err = p.readSecretKey(ctx, variable, text)
			all.secrets = append(all.secrets, key)
		default:
			all.data[keyOf(variable.Name)], err = text, checkRunnable(variable.Name, text)
			if room -= len(text); room < 0 {
				return nil, append(errs, fmt.Errorf("%s: %w", variable.Name, errTooLarge))
			}
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", variable.Name, err))
		}
	}
	if len(errs) > 0 {
		return nil, errs
	}
	return all, nil
}

func missing(err error) bool {
	return apierrors.IsNotFound(err) || errors.Is(err, tracker.ErrFieldMissing)
}

// checkRunnable refuses what a ConfigMap would take, but no container could start with.
func checkRunnable(name, value string) error {
	if strings.ContainsRune(value, 0) {
		return fmt.Errorf("%w: an environment variable cannot hold a NUL character", duck.ErrMisfit)
	}
	if size := len(name) + len("=") + len(value); size >= maxVariable {
		return fmt.Errorf("%w: with its name it takes %d bytes, and Linux starts no process with a variable of 128 KiB or more", duck.ErrMisfit, size)
	}
	return nil
}

// readText returns a variable's value, or for a secretKey the name of the Secret.
func readText(ctx context.Context, variable v1alpha1.EnvVar) (string, error) {
	from := variable.From
	ref := &duckv1.KReference{APIVersion: from.APIVersion, Kind: from.Kind, Namespace: from.Namespace, Name: from.Name}
	switch {
	case isSecret(from.APIVersion, from.Kind) && variable.SecretKey != "" && variable.FieldPath == "":
		return from.Name, nil
	case isSecret(from.APIVersion, from.Kind):
		return "", errReadsSecret
	case variable.Port != nil:
		return readServiceURL(ctx, ref, *variable.Port)
	case variable.FieldPath == "":
		address, err := resolver.Resolve(ctx, duckv1.Destination{Ref: ref})
		if err != nil {
			return "", err
		}
		return address.URL.String(), nil
	}
	field, err := tracker.Field(ctx, ref, variable.FieldPath)
	if text, isText := field.(string); isText || err != nil {
		return text, err
	}
	// For the other scalars, JSON is their plain text.
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(field); err != nil {
		return "", fmt.Errorf("%w: %w", duck.ErrMisfit, err)
	}
	return strings.TrimSuffix(text.String(), "\n"), nil
}

type servicePorts struct {
	Spec struct {
		Ports []corev1.ServicePort `json:"ports"`
	} `json:"spec"`
}

func readServiceURL(ctx context.Context, ref *duckv1.KReference, wanted intstr.IntOrString) (string, error) {
	address, unresolved := resolver.Resolve(ctx, duckv1.Destination{Ref: ref})
	service, err := tracker.Get[servicePorts](ctx, ref)
	if err := cmp.Or(err, unresolved); err != nil {
		return "", err
	}
	ports := service.Spec.Ports
	if len(ports) == 0 && wanted.IntValue() > 0 { // an ExternalName or a headless Service need not list any
		ports = []corev1.ServicePort{{Port: intstr.Parse(wanted.String()).IntVal}}
	}
	for _, port := range ports {
		if number := strconv.Itoa(int(port.Port)); wanted.String() == number || wanted.String() == port.Name {
			if ptr.Deref(port.AppProtocol, port.Name) == "https" {
				address.URL.Scheme = "https"
			}
			address.URL.Host = net.JoinHostPort(address.URL.Host, number)
			return address.URL.String(), nil
		}
	}
	return "", fmt.Errorf("%w: Service %q has no port %q", tracker.ErrFieldMissing, ref.Name, wanted.String())
}
