package testenv

import (
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// A CRD describes a custom kind that accepts any content.
type CRD struct {
	Group, Kind string
	// Plural defaults to the kind in lower case with an "s".
	Plural     string
	ShortNames []string
	// Versions are all served, and the first is stored. The default is v1.
	Versions      []string
	ClusterScoped bool
	// Status turns the status subresource on.
	Status bool
}

// GVK returns the kind in its first version.
func (c CRD) GVK() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: c.Group, Version: c.versions()[0], Kind: c.Kind}
}

// GVR returns the resource in its first version.
func (c CRD) GVR() schema.GroupVersionResource {
	if c.Plural == "" {
		c.Plural = strings.ToLower(c.Kind) + "s"
	}
	return c.GVK().GroupVersion().WithResource(c.Plural)
}

// Resource returns the resource without a version.
func (c CRD) Resource() schema.GroupResource { return c.GVR().GroupResource() }

// APIVersion returns the group and the first version.
func (c CRD) APIVersion() string { return c.GVK().GroupVersion().String() }

// Name returns the name of the CustomResourceDefinition.
func (c CRD) Name() string { return c.Resource().String() }

func (c CRD) versions() []string {
	if len(c.Versions) == 0 {
		return []string{"v1"}
	}
	return c.Versions
}

// Definition returns the object that InstallCRD creates.
func (c CRD) Definition() *apiextensionsv1.CustomResourceDefinition {
	crd := &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: c.Name()},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: c.Group,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: c.Kind, Plural: c.GVR().Resource, ShortNames: c.ShortNames},
			Scope: apiextensionsv1.NamespaceScoped,
		},
	}
	if strings.HasSuffix(c.Group, ".k8s.io") {
		crd.Annotations = map[string]string{apiextensionsv1.KubeAPIApprovedAnnotation: "unapproved, for a test"}
	}
	if c.ClusterScoped {
		crd.Spec.Scope = apiextensionsv1.ClusterScoped
	}
	for i, name := range c.versions() {
		version := apiextensionsv1.CustomResourceDefinitionVersion{
			Name: name, Served: true, Storage: i == 0,
			Schema: &apiextensionsv1.CustomResourceValidation{
				OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
			},
		}
		if c.Status {
			version.Subresources = &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}}
		}
		crd.Spec.Versions = append(crd.Spec.Versions, version)
	}
	return crd
}

// InstallCRD installs c, waits until it can be discovered and watched, and
// returns it. An empty group is replaced by one of its own.
func (e *Env) InstallCRD(t TB, c CRD) CRD {
	t.Helper()
	if c.Group == "" {
		c.Group = e.Group()
	}
	e.InstallDefinitions(t, c.Definition())
	return c
}

// InstallCRDFiles is InstallDefinitions for YAML files, or directories of them.
func (e *Env) InstallCRDFiles(t TB, paths ...string) {
	t.Helper()
	options := envtest.CRDInstallOptions{Paths: paths, ErrorIfPathMissing: true}
	must(t, "reading CRDs", envtest.ReadCRDFiles(&options))
	if len(options.CRDs) == 0 {
		t.Fatalf("there is no CustomResourceDefinition in %q", paths)
	}
	e.InstallDefinitions(t, options.CRDs...)
}

// InstallDefinitions creates the CRDs, and waits until each can be discovered
// and watched.
func (e *Env) InstallDefinitions(t TB, crds ...*apiextensionsv1.CustomResourceDefinition) {
	t.Helper()
	ctx, cancel := requestContext()
	defer cancel()
	for _, crd := range crds {
		_, err := e.Extensions.ApiextensionsV1().CustomResourceDefinitions().Create(ctx, crd, metav1.CreateOptions{})
		must(t, "creating a CRD", err)
	}
	for _, crd := range crds {
		for _, version := range crd.Spec.Versions {
			if version.Served {
				gvr := schema.GroupVersionResource{Group: crd.Spec.Group, Version: version.Name, Resource: crd.Spec.Names.Plural}
				Eventually(t, func() error { return e.serves(gvr) })
			}
		}
	}
}

func (e *Env) serves(gvr schema.GroupVersionResource) error {
	if found, err := e.discovers(gvr); err != nil {
		return err
	} else if !found {
		return fmt.Errorf("discovery does not list %v", gvr)
	}
	// The first request makes the server fill its watch cache, and until it is
	// full a watch gets 429.
	ctx, cancel := requestContext()
	defer cancel()
	stream, err := e.Kube.Discovery().RESTClient().Get().AbsPath("/apis", gvr.Group, gvr.Version, gvr.Resource).
		Param("watch", "true").Param("fieldSelector", "metadata.name=none").MaxRetries(0).Stream(ctx)
	if err != nil {
		return err
	}
	return stream.Close()
}

func (e *Env) discovers(gvr schema.GroupVersionResource) (bool, error) {
	// An error that comes with a result is about some other, broken group.
	_, lists, err := e.Kube.Discovery().ServerGroupsAndResources()
	if len(lists) == 0 {
		return false, err
	}
	return slices.ContainsFunc(lists, func(list *metav1.APIResourceList) bool {
		return list.GroupVersion == gvr.GroupVersion().String() &&
			slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == gvr.Resource })
	}), nil
}

// EditCRD updates the named CRD. It does not wait for the edit to take effect.
func (e *Env) EditCRD(t TB, name string, edit func(*apiextensionsv1.CustomResourceDefinition)) {
	t.Helper()
	ctx, cancel := requestContext()
	defer cancel()
	crds := e.Extensions.ApiextensionsV1().CustomResourceDefinitions()
	must(t, "editing a CRD", retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		crd, err := crds.Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			edit(crd)
			_, err = crds.Update(ctx, crd, metav1.UpdateOptions{})
		}
		return err
	}))
}

// RemoveCRD deletes c with its objects, and waits until discovery has lost it.
func (e *Env) RemoveCRD(t TB, c CRD) {
	t.Helper()
	ctx, cancel := requestContext()
	defer cancel()
	crds := e.Extensions.ApiextensionsV1().CustomResourceDefinitions()
	must(t, "deleting a CRD", crds.Delete(ctx, c.Name(), metav1.DeleteOptions{}))
	Eventually(t, func() error {
		if _, err := crds.Get(ctx, c.Name(), metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return fmt.Errorf("the CRD %s is not gone", c.Name())
		}
		found, err := e.discovers(c.GVR())
		if found {
			return fmt.Errorf("discovery still lists %s", c.Name())
		}
		return err
	})
}
