<!-- The right LEAP Hand, palm up and tilted 20 degrees. README.md credits the figures. -->
<mujoco model="leap_hand">
  <compiler angle="radian"/>

  <asset>
    <material name="shell" rgba="0.55 0.58 0.63 1"/>
    <material name="servo" rgba="0.2 0.21 0.24 1"/>
    <material name="rubber" rgba="0.93 0.92 0.88 1"/>
  </asset>

  <default>
    <default class="leap">
      <joint axis="0 0 -1" damping="0.2" armature="0.00149376" frictionloss="0.02" actuatorfrcrange="-0.2196 0.2196"/>
      <position kp="3" inheritrange="1"/>
      <geom type="box" material="servo" friction="0.2 0.005 0.0001" solref="0.02 1.5" solimp="0.9 0.99 0.001"/>
      <default class="tip">
        <geom material="rubber" friction="1 0.005 0.0001"/>
      </default>
      <!-- Drawn only: brackets join the collision boxes so that a finger reads as one piece. -->
      <default class="bracket">
        <geom type="capsule" size="0.009" material="shell" contype="0" conaffinity="0"/>
      </default>
    </default>
  </default>

  <worldbody>
    <body name="leap_mount" pos="0 0 0" childclass="leap">
      <inertial mass="0.003" pos="0.0436667 0.031 0.00666667" quat="0.687506 0.538233 -0.377122 0.308901" diaginertia="1.26803e-06 1.22431e-06 6.7327e-08"/>
      <geom material="shell" size="0.002 0.025 0.005" pos="0.0405 0.02 0.009" quat="0.573462 0 0.819232 0"/>
      <geom material="shell" size="0.005 0.005 0.005" pos="0.05 0.053 0.002" quat="0.498717 0.64994 -0.349102 0.454958"/>
      <body name="palm" pos="0.124 -0.0305 -0.06045" quat="0 0.98503 0 -0.17238">
        <inertial mass="0.237" pos="-0.049542 -0.042914 -0.010227" quat="0.565586 0.427629 -0.574956 0.408254" diaginertia="0.000407345 0.000304759 0.000180736"/>
        <geom material="shell" size="0.011 0.013 0.017" pos="-0.009 0.008 -0.011"/>
        <geom material="shell" size="0.011 0.013 0.017" pos="-0.009 -0.037 -0.011"/>
        <geom material="shell" size="0.011 0.013 0.017" pos="-0.009 -0.082 -0.011"/>
        <geom material="shell" size="0.029 0.01 0.023" pos="-0.066 -0.078 -0.0115" quat="0.989016 0 0 -0.147806"/>
        <geom material="shell" size="0.01 0.06 0.015" pos="-0.03 -0.035 -0.003"/>
        <geom material="shell" size="0.005 0.06 0.01" pos="-0.032 -0.035 -0.024" quat="0.923956 0 0.382499 0"/>
        <geom material="shell" size="0.012 0.058 0.023" pos="-0.048 -0.033 -0.0115"/>
        <geom material="shell" size="0.022 0.026 0.023" pos="-0.078 -0.053 -0.0115"/>
        <geom material="shell" size="0.002 0.018 0.017" pos="-0.098 -0.009 -0.006"/>
        <geom material="shell" size="0.022 0.028 0.002" pos="-0.078 -0.003 0.01"/>
        <body name="if_bs" pos="-0.007 0.023 -0.0187" quat="0.5 0.5 0.5 -0.5">
          <inertial mass="0.044" pos="-0.022516 0.033882 0.016359" quat="0.388092 0.677951 -0.247713 0.573067" diaginertia="1.74972e-05 1.61504e-05 7.21342e-06"/>
          <joint name="if_mcp" range="-0.314 2.23"/>
          <geom size="0.01 0.003 0.017" pos="0 0.018 0.0147"/>
          <geom class="bracket" fromto="0 0 0.0147 0 0.022 0.0147"/>
          <body name="if_px" pos="-0.0122 0.0381 0.0145" quat="0.500003 -0.5 -0.499997 0.5">
            <inertial mass="0.032" pos="0.0075 -0.0002 -0.011" quat="0 0.707107 0 0.707107" diaginertia="4.8853e-06 4.3733e-06 3.0933e-06"/>
            <joint name="if_rot" range="-1.047 1.047"/>
            <geom size="0.017 0.013 0.011" pos="0.0075 -0.0002 -0.011"/>
            <body name="if_md" pos="0.015 0.0143 -0.013" quat="0.500003 0.5 -0.5 0.499997">
              <inertial mass="0.037" pos="0.0054215 -0.029148 0.015" quat="0.687228 0.687228 0.166487 0.166487" diaginertia="8.28004e-06 8.1598e-06 5.39516e-06"/>
              <joint name="if_pip" range="-0.506 1.885"/>
              <geom size="0.008 0.003 0.013" pos="0 -0.02 0.015"/>
              <geom size="0.017 0.011 0.013" pos="0.0075 -0.035 0.015"/>
              <geom class="bracket" fromto="0 0 0.015 0 -0.022 0.015"/>
              <body name="if_ds" pos="0 -0.0361 0.0002">
                <inertial mass="0.016" pos="-0.0008794 -0.027019 0.014594" quat="0.702905 0.710643 -0.0212937 -0.0214203" diaginertia="3.71863e-06 3.02396e-06 1.6518e-06"/>
                <joint name="if_dip" range="-0.366 2.042"/>
                <geom size="0.01 0.003 0.015" pos="0 -0.017 0.015"/>
                <geom name="if_tip" class="tip" size="0.01 0.012 0.016" pos="-0.0012969 -0.0335524 0.0145207" quat="0.703552 0.709596 -0.0292107 -0.0252203"/>
                <geom class="bracket" fromto="0 0 0.015 0 -0.02 0.015"/>
              </body>
            </body>
          </body>
        </body>
        <body name="mf_bs" pos="-0.0071 -0.0224 -0.0187" quat="0.500003 0.5 0.5 -0.499997">
          <inertial mass="0.044" pos="-0.022516 0.033882 0.016359" quat="0.388092 0.677951 -0.247713 0.573067" diaginertia="1.74972e-05 1.61504e-05 7.21342e-06"/>
          <joint name="mf_mcp" range="-0.314 2.23"/>
          <geom size="0.01 0.003 0.017" pos="0 0.018 0.0147"/>
          <geom class="bracket" fromto="0 0 0.0147 0 0.022 0.0147"/>
          <body name="mf_px" pos="-0.0122 0.0381 0.0145" quat="0.500003 -0.5 -0.499997 0.5">
            <inertial mass="0.032" pos="0.0075 -0.0002 -0.011" quat="0 0.707107 0 0.707107" diaginertia="4.8853e-06 4.3733e-06 3.0933e-06"/>
            <joint name="mf_rot" range="-1.047 1.047"/>
            <geom size="0.017 0.013 0.011" pos="0.0075 -0.0002 -0.011"/>
            <body name="mf_md" pos="0.015 0.0143 -0.013" quat="0.500003 0.5 -0.5 0.499997">
              <inertial mass="0.037" pos="0.0054215 -0.029148 0.015" quat="0.687228 0.687228 0.166487 0.166487" diaginertia="8.28004e-06 8.1598e-06 5.39516e-06"/>
              <joint name="mf_pip" range="-0.506 1.885"/>
              <geom size="0.008 0.003 0.013" pos="0 -0.02 0.015"/>
              <geom size="0.017 0.011 0.013" pos="0.0075 -0.035 0.015"/>
              <geom class="bracket" fromto="0 0 0.015 0 -0.022 0.015"/>
              <body name="mf_ds" pos="0 -0.0361 0.0002">
                <inertial mass="0.016" pos="-0.0008794 -0.027019 0.014594" quat="0.702905 0.710643 -0.0212937 -0.0214203" diaginertia="3.71863e-06 3.02396e-06 1.6518e-06"/>
                <joint name="mf_dip" range="-0.366 2.042"/>
                <geom size="0.01 0.003 0.015" pos="0 -0.017 0.015"/>
                <geom name="mf_tip" class="tip" size="0.01 0.012 0.016" pos="-0.0012969 -0.0335524 0.0145207" quat="0.703552 0.709596 -0.0292107 -0.0252203"/>
                <geom class="bracket" fromto="0 0 0.015 0 -0.02 0.015"/>
              </body>
            </body>
          </body>
        </body>
        <body name="rf_bs" pos="-0.00709 -0.0678 -0.0187" quat="0.500003 0.5 0.5 -0.499997">
          <inertial mass="0.044" pos="-0.022516 0.033882 0.016359" quat="0.388092 0.677951 -0.247713 0.573067" diaginertia="1.74972e-05 1.61504e-05 7.21342e-06"/>
          <joint name="rf_mcp" range="-0.314 2.23"/>
          <geom size="0.01 0.003 0.017" pos="0 0.018 0.0147"/>
          <geom class="bracket" fromto="0 0 0.0147 0 0.022 0.0147"/>
          <body name="rf_px" pos="-0.0122 0.0381 0.0145" quat="0.500003 -0.5 -0.499997 0.5">
            <inertial mass="0.032" pos="0.0075 -0.0002 -0.011" quat="0 0.707107 0 0.707107" diaginertia="4.8853e-06 4.3733e-06 3.0933e-06"/>
            <joint name="rf_rot" range="-1.047 1.047"/>
            <geom size="0.017 0.013 0.011" pos="0.0075 -0.0002 -0.011"/>
            <body name="rf_md" pos="0.015 0.0143 -0.013" quat="0.500003 0.5 -0.5 0.499997">
              <inertial mass="0.037" pos="0.0054215 -0.029148 0.015" quat="0.687228 0.687228 0.166487 0.166487" diaginertia="8.28004e-06 8.1598e-06 5.39516e-06"/>
              <joint name="rf_pip" range="-0.506 1.885"/>
              <geom size="0.008 0.003 0.013" pos="0 -0.02 0.015"/>
              <geom size="0.017 0.011 0.013" pos="0.0075 -0.035 0.015"/>
              <geom class="bracket" fromto="0 0 0.015 0 -0.022 0.015"/>
              <body name="rf_ds" pos="0 -0.03609 0.0002">
                <inertial mass="0.016" pos="-0.0008794 -0.027019 0.014594" quat="0.702905 0.710643 -0.0212937 -0.0214203" diaginertia="3.71863e-06 3.02396e-06 1.6518e-06"/>
                <joint name="rf_dip" range="-0.366 2.042"/>
                <geom size="0.01 0.003 0.015" pos="0 -0.017 0.015"/>
                <geom name="rf_tip" class="tip" size="0.01 0.012 0.016" pos="-0.0012969 -0.0335524 0.0145207" quat="0.703552 0.709596 -0.0292107 -0.0252203"/>
                <geom class="bracket" fromto="0 0 0.015 0 -0.02 0.015"/>
              </body>
            </body>
          </body>
        </body>
        <body name="th_mp" pos="-0.0693 -0.0012 -0.0216" quat="0.707109 0 0.707105 0">
          <inertial mass="0.032" pos="0.0075 -0.0002 -0.011" quat="0 0.707107 0 0.707107" diaginertia="4.8853e-06 4.3733e-06 3.0933e-06"/>
          <joint name="th_cmc" range="-0.349 2.094"/>
          <geom size="0.017 0.013 0.011" pos="-0.0075 -0.0002 -0.011"/>
          <body name="th_bs" pos="0 0.0143 -0.013" quat="0.500003 0.5 -0.5 0.499997">
            <inertial mass="0.003" pos="0 0 -0.0070806" quat="0.707107 0.707107 0 0" diaginertia="6.1932e-07 5.351e-07 2.1516e-07"/>
            <joint name="th_axl" range="-0.349 2.094"/>
            <geom class="bracket" fromto="0 0 0 0 0 -0.017"/>
            <body name="th_px" pos="0 0.0145 -0.017" quat="0.707109 -0.707105 0 0">
              <inertial mass="0.038" pos="-0.0020593 0.015912 -0.013733" quat="0.698518 0.697382 -0.104933 0.121324" diaginertia="9.87104e-06 9.32653e-06 4.36203e-06"/>
              <joint name="th_mcp" range="-0.47 1.9"/>
              <geom size="0.01 0.02 0.012" pos="0 0.0105 -0.014"/>
              <geom class="bracket" fromto="0 0 -0.014 0 0.0466 -0.014"/>
              <body name="th_ds" pos="0 0.0466 0.0002" quat="1.32679e-06 0 0 1">
                <inertial mass="0.049" pos="0.00096191 -0.024203 -0.014419" quat="0.35287 0.311272 -0.632839 0.614904" diaginertia="2.08591e-05 2.0402e-05 4.71335e-06"/>
                <joint name="th_ipl" range="-1.34 1.88"/>
                <geom size="0.01 0.018 0.012" pos="0 -0.0085 -0.015"/>
                <geom name="th_tip" class="tip" size="0.01 0.012 0.016" pos="-0.00127744 -0.0455619 -0.0144774" quat="0.708101 0.705072 -0.0294902 -0.024426"/>
                <geom class="bracket" fromto="0 0 -0.015 0 -0.035 -0.015"/>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <contact>
    <exclude body1="leap_mount" body2="if_bs"/>
    <exclude body1="leap_mount" body2="if_px"/>
    <exclude body1="leap_mount" body2="if_md"/>
    <exclude body1="leap_mount" body2="mf_bs"/>
    <exclude body1="leap_mount" body2="mf_px"/>
    <exclude body1="leap_mount" body2="mf_md"/>
    <exclude body1="leap_mount" body2="rf_bs"/>
    <exclude body1="leap_mount" body2="rf_px"/>
    <exclude body1="leap_mount" body2="rf_md"/>
    <exclude body1="leap_mount" body2="th_mp"/>
    <exclude body1="leap_mount" body2="th_bs"/>
    <exclude body1="leap_mount" body2="th_px"/>
    <exclude body1="palm" body2="if_bs"/>
    <exclude body1="palm" body2="if_px"/>
    <exclude body1="palm" body2="if_md"/>
    <exclude body1="palm" body2="mf_bs"/>
    <exclude body1="palm" body2="mf_px"/>
    <exclude body1="palm" body2="mf_md"/>
    <exclude body1="palm" body2="rf_bs"/>
    <exclude body1="palm" body2="rf_px"/>
    <exclude body1="palm" body2="rf_md"/>
    <exclude body1="palm" body2="th_mp"/>
    <exclude body1="palm" body2="th_bs"/>
    <exclude body1="palm" body2="th_px"/>
    <exclude body1="if_bs" body2="mf_bs"/>
    <exclude body1="if_bs" body2="rf_bs"/>
    <exclude body1="if_bs" body2="th_mp"/>
    <exclude body1="mf_bs" body2="rf_bs"/>
    <exclude body1="mf_bs" body2="th_mp"/>
    <exclude body1="rf_bs" body2="th_mp"/>
  </contact>

  <actuator>
    <position class="leap" name="if_mcp" joint="if_mcp"/>
    <position class="leap" name="if_rot" joint="if_rot"/>
    <position class="leap" name="if_pip" joint="if_pip"/>
    <position class="leap" name="if_dip" joint="if_dip"/>
    <position class="leap" name="mf_mcp" joint="mf_mcp"/>
    <position class="leap" name="mf_rot" joint="mf_rot"/>
    <position class="leap" name="mf_pip" joint="mf_pip"/>
    <position class="leap" name="mf_dip" joint="mf_dip"/>
    <position class="leap" name="rf_mcp" joint="rf_mcp"/>
    <position class="leap" name="rf_rot" joint="rf_rot"/>
    <position class="leap" name="rf_pip" joint="rf_pip"/>
    <position class="leap" name="rf_dip" joint="rf_dip"/>
    <position class="leap" name="th_cmc" joint="th_cmc"/>
    <position class="leap" name="th_axl" joint="th_axl"/>
    <position class="leap" name="th_mcp" joint="th_mcp"/>
    <position class="leap" name="th_ipl" joint="th_ipl"/>
  </actuator>
</mujoco>
