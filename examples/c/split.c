/* Builds y = relu(x) + relu(-x) + 0.25, which is |x| + 0.25, and proves y > 0 on [-1, 2] by one split. */
#include <math.h>
#include <outerbound/outerbound.h>
#include <stdio.h>

#define TRY(call) \
  if ((call) != OB_OK) goto done

int main(void) {
  const double hidden_weights[] = {1, -1}, hidden_bias[] = {0, 0};
  const double output_weights[] = {1, 1}, output_bias[] = {0.25};
  const double lower = -1, upper = 2, row = 1;
  const double branches[2][2] = {{-INFINITY, 0}, {0, INFINITY}};
  ob_builder* builder = NULL;
  ob_network* network = NULL;
  ob_bounder* bounder = NULL;
  ob_snapshot* root = NULL;
  ob_error error = {""};
  double bound = 0;
  int proved = 0;

  TRY(ob_builder_new(1, &builder, &error));
  TRY(ob_add_layer(builder, 2, hidden_bias, "relu", 0, NULL, &error));
  TRY(ob_add_dense(builder, 0, hidden_weights, &error));
  TRY(ob_add_layer(builder, 1, output_bias, "identity", 0, NULL, &error));
  TRY(ob_add_dense(builder, 1, output_weights, &error));
  TRY(ob_network_new(builder, &network, &error));

  TRY(ob_bounder_new(network, "crown-ibp", 32, 1, &bounder, &error));
  TRY(ob_set_box(bounder, &lower, &upper, &error));
  TRY(ob_bound(bounder, 1, &row, 0, &bound, NULL, NULL, &error));
  printf("root: y >= %f\n", bound);

  TRY(ob_snapshot_new(bounder, &root, &error));
  for (int side = 0; side < 2; ++side) {
    TRY(ob_restore(bounder, root, &error));
    TRY(ob_tighten(bounder, 0, 0, 1, &branches[side][0], &branches[side][1], &error));
    TRY(ob_bound(bounder, 1, &row, 1, &bound, NULL, NULL, &error));
    printf("x %s 0: y >= %f\n", side == 0 ? "<=" : ">=", bound);
    proved += bound > 0;
  }

done:
  if (error.message[0] != '\0') fprintf(stderr, "error: %s\n", error.message);
  ob_snapshot_free(root);
  ob_bounder_free(bounder);
  ob_network_free(network);
  ob_builder_free(builder);
  return proved == 2 ? 0 : 1;
}
