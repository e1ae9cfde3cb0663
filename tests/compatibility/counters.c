/* A counter that had no closed form when its script was stored. */
void alternate(int n, double x[n][70], double y[67]) {
#pragma scop
  int c = 0;
  for (int i = 0; i < n; i++) {
    if (c % 2 == 0)
      for (int j = 0; j < 64; j++) y[i] += x[i][j];
    else
      y[i] = 1;
    c++;
  }
#pragma endscop
}
